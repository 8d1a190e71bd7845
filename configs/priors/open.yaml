# Rules of any shape, as a weighted grammar. docs/formats.md explains how to edit it.
# Where two rules are one class, the shorter names it, and then the earlier.
grammar:
  symbols:
    number: ["1", "2", "3"]
    few: ["1", "2"]
    some-or-all: [exists, forall]
    parity: [odd, even]
    and-or: [and, or]

    # Tests of one piece
    is:
      - (= (color x0) <color>)
      - (= (shape x0) <shape>)
      - (= (size x0) <size>)
      - (= (orientation x0) <orientation>)
    two:
      - (<and-or> <2 is>)
    two-negated:
      - (and <is> (not <is>))
      - (implies <is> <is>)
    three:
      - (<and-or> <3 is>)
    mixed:
      - (and <is> (or <2 is>))
      - (or <is> (and <2 is>))

    # Tests of a second piece, and of the two together
    other-is:
      - (= (color x1) <color>)
      - (= (shape x1) <shape>)
      - (= (size x1) <size>)
      - (= (orientation x1) <orientation>)
    same:
      - (= (color x0) (color x1))
      - (= (shape x0) (shape x1))
      - (= (size x0) (size x1))
      - (= (orientation x0) (orientation x1))
    by-size: ["(bigger x0 x1)", "(bigger x1 x0)"]
    by-place: ["(left_of x0 x1)", "(left_of x1 x0)", "(adjacent x0 x1)"]

    # Whole rules, to be joined
    some:
      - (exists x0 <is>)
    plain:
      - <some>
      - (forall x0 <is>)
      - (not <some>)
    counted:
      - (= (count x0 <is>) <few>)
      - (>= (count x0 <is>) 2)
      - (<= (count x0 <is>) 1)
      - (<parity> (count x0 <is>))
    pieces:
      - (= (count x0 true) <number>)
      - (>= (count x0 true) 2)
      - (<= (count x0 true) 2)
      - (<parity> (count x0 true))
    how-many:
      - (count x0 <is>)
    compared:
      - (> (count x0 <is>) (count x0 <is>))
      - (= <2 how-many>)
      - (>= (count x0 <is>) (count x0 <is>))
    alike:
      - (forall x0 (forall x1 <same>))
      - (exists x0 (exists x1 (not <same>)))
      - (exists x0 (exists x1 (and (distinct x0 x1) <same>)))
      - (not (exists x0 (exists x1 (and (distinct x0 x1) <same>))))

  families:
    pieces:  # an even number of pieces
      weight: 1
      rules:
        - <pieces>
    one-test:  # at most one is red
      weight: 9
      rules:
        - (<some-or-all> x0 <is>)
        - (not (<some-or-all> x0 <is>))
        - (= (count x0 <is>) <number>)
        - (>= (count x0 <is>) 2)
        - (<= (count x0 <is>) <few>)
        - (<parity> (count x0 <is>))
        - (not (= (count x0 <is>) <few>))
    one-test-negated:  # exactly one isn't red
      weight: 2
      rules:
        - (= (count x0 (not <is>)) <few>)
        - (>= (count x0 (not <is>)) 2)
        - (<= (count x0 (not <is>)) 1)
        - (<parity> (count x0 (not <is>)))
    two-tests:  # no red block
      weight: 15
      rules:
        - (<some-or-all> x0 <two>)
        - (not (<some-or-all> x0 <two>))
        - (= (count x0 <two>) <number>)
        - (>= (count x0 <two>) 2)
        - (<= (count x0 <two>) <few>)
        - (<parity> (count x0 <two>))
    two-tests-negated:  # every red piece is a block
      weight: 6
      rules:
        - (<some-or-all> x0 <two-negated>)
    two-tests-negated-counted:  # two are red but not blocks
      weight: 4
      rules:
        - (= (count x0 <two-negated>) <number>)
        - (>= (count x0 <two-negated>) 2)
        - (<= (count x0 <two-negated>) <few>)
        - (<parity> (count x0 <two-negated>))
    three-tests:  # no small red block
      weight: 3
      sample: 4000
      rules:
        - (<some-or-all> x0 <three>)
        - (not (<some-or-all> x0 <three>))
        - (= (count x0 <three>) <number>)
        - (>= (count x0 <three>) 2)
        - (<= (count x0 <three>) <few>)
        - (<parity> (count x0 <three>))
    mixed:  # some red piece is small or flat
      weight: 6
      rules:
        - (<some-or-all> x0 <mixed>)
    mixed-counted:
      weight: 2
      sample: 3000
      rules:
        - (not (<some-or-all> x0 <mixed>))
        - (= (count x0 <mixed>) <number>)
        - (>= (count x0 <mixed>) 2)
        - (<= (count x0 <mixed>) <few>)
        - (<parity> (count x0 <mixed>))
    two-parts:  # some red, and no blue
      weight: 11
      rules:
        - (<and-or> <2 plain>)
    counted-and-plain:  # one red, and some block
      weight: 7
      sample: 3500
      rules:
        - (<and-or> <counted> <plain>)
    two-counts:  # one red, and two blocks
      weight: 3
      sample: 2000
      rules:
        - (<and-or> <2 counted>)
    pieces-and-part:  # three pieces, and some red
      weight: 2
      rules:
        - (<and-or> <pieces> <plain>)
        - (<and-or> <pieces> <counted>)
    three-parts:
      weight: 2
      sample: 900
      rules:
        - (<and-or> <3 some>)
        - (and <some> (or <2 some>))
        - (or <some> (and <2 some>))
    longer-parts:  # a red block, and some blue
      weight: 3
      sample: 1500
      rules:
        - (<and-or> (exists x0 (and <2 is>)) <plain>)
    comparisons:  # more red than blue
      weight: 7
      rules:
        - <compared>
        - (not (= <2 how-many>))
    longer-comparisons:
      weight: 1.5
      sample: 700
      rules:
        - (> (count x0 <two>) <how-many>)
        - (> <how-many> (count x0 <two>))
        - (= (count x0 <two>) <how-many>)
    comparison-and-part:
      weight: 1.5
      sample: 700
      rules:
        - (<and-or> <compared> <plain>)
    alike:  # all are one colour
      weight: 3
      rules:
        - <alike>
        - (exists x0 (exists x1 (and (distinct x0 x1) <2 same>)))
        - (exists x0 (exists x1 (and (distinct x0 x1) <4 same>)))
        - (exists x0 (exists x1 (and <same> (not <same>))))
        - (= (count x0 (exists x1 (and (distinct x0 x1) <same>))) 2)
    alike-and-part:
      weight: 2
      sample: 800
      rules:
        - (<and-or> <2 alike>)
        - (<and-or> <alike> <plain>)
        - (and <alike> <pieces>)
    pairs:  # a red piece is bigger than a blue one
      weight: 5
      rules:
        - (exists x0 (and <is> (exists x1 (and <other-is> (bigger x0 x1)))))
        - (not (exists x0 (and <is> (exists x1 (and <other-is> (bigger x0 x1))))))
        - (exists x0 (and <is> (exists x1 (and <other-is> (distinct x0 x1)))))
        - (exists x0 (and <is> (exists x1 (and <other-is> <same>))))
        - (exists x0 (and <is> (exists x1 (and <same> (distinct x0 x1)))))
        - (forall x0 (implies <is> (forall x1 (implies <other-is> (bigger x0 x1)))))
    extremes:  # the biggest piece is red
      weight: 3
      rules:
        - (exists x0 (and <is> (exists x1 <by-size>)))
        - (exists x0 (and <is> (not (exists x1 <by-size>))))
        - (exists x0 (and <is> (forall x1 (implies (distinct x0 x1) <by-size>))))
        - (forall x0 (or <is> (exists x1 <by-size>)))
        - (exists x0 (forall x1 (implies (distinct x0 x1) <by-size>)))
    ends:  # the leftmost piece is red
      weight: 4
      ordered: true
      rules:
        - (exists x0 (and <is> (not (exists x1 <by-place>))))
        - (exists x0 (and <two> (not (exists x1 <by-place>))))
        - (exists x0 (and <is> (exists x1 <by-place>)))
    neighbours:  # every red piece is beside a block
      weight: 8
      ordered: true
      rules:
        - (exists x0 (and <is> (exists x1 (and <other-is> <by-place>))))
        - (not (exists x0 (and <is> (exists x1 (and <other-is> <by-place>)))))
        - (forall x0 (implies <is> (exists x1 (and <other-is> <by-place>))))
        - (exists x0 (exists x1 (and <by-place> <same>)))
        - (not (exists x0 (exists x1 (and <by-place> <same>))))
        - (not (exists x0 (exists x1 (and (left_of x0 x1) <by-size>))))
