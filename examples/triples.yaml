# The tiny model learns a second game. From the checkout: zendo-rl pipeline --config examples/triples.yaml
env: examples/triples.py:Triples
model: tiny
tiny: {model_type: qwen3}
optimizer: muon
sampling: {max_answer_tokens: 24}
report: [sft, grpo]

stages:
  - name: sft
    data: [{player: "examples/triples.py:teacher", games: 6000}]
    max_steps: 400
    per_device_train_batch_size: 16
    learning_rate: 3e-3
    warmup_steps: 20
    logging_steps: 20

  - name: grpo
    start: sft
    max_steps: 20
    num_generations: 8
    per_device_train_batch_size: 64
    gradient_accumulation_steps: 2
    learning_rate: 2.5e-4
    logging_steps: 2
