# Whole families to keep out of training, drawn before the inducer was trained. Never tune on these.
# They are stream("withheld-fresh", 0).sample(the families of T2-T4, 5), which a test repeats.
families: [outer-2-and, count>=2-3-or, count>=2-3-and, count=2-2-or, count=1-3-or]
