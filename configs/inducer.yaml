# The inducer, from nothing, on two CPU cores. docs/inducer.md explains each part.
model: tiny
tiny:
  model_type: qwen3
  piece_tokens: true
  hidden_size: 128
  intermediate_size: 256
  num_hidden_layers: 6
  num_attention_heads: 4
  num_key_value_heads: 2
  initializer_range: 0.04
seed: 0
optimizer: muon
dialect: terse
prior: {benchmark: 0.6, open: 0.4}
tiers: {T1: 0.15, T2: 1, T3: 1.4, T4: 0.6, T5: 1.3, T6: 0.9}
held_out: 0.03
exclude: [withheld-fresh, compositions, literature]
sampling: {temperature: 0.8, max_answer_tokens: 20}

stages:
  - name: sft
    distil:
      games: {student: 512, random: 8, bayes: 12}
      variants: 4
      compile: true
    max_steps: 9500
    per_device_train_batch_size: 8
    gradient_accumulation_steps: 3
    learning_rate: 4e-3
    weight_decay: 0.1
    warmup_steps: 50
    lr_scheduler_type: warmup_stable_decay
    lr_scheduler_kwargs: {num_decay_steps: 5000, decay_type: 1-sqrt}
    logging_steps: 50
    save_steps: 250
