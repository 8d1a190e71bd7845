# LoRA on one H100. Never run on the real weights, so the learning rates are starting points.
# For thinking, add: --sampling '{thinking: true, thinking_budget: 256, temperature: 1.0, top_p: 0.95, top_k: 20, presence_penalty: 1.5}'
# and: --data '[{player: scientist, games: 15000, reasoning: true}, {player: fallible, games: 1000, reasoning: true}]'
# If it need not think or read instructions, --game_tokens true gives far shorter games, as it does SmolLM2.
model: Qwen/Qwen3.5-2B
lora: {rank: 32, alpha: 64}
exclude: [unseen-pairs]
gradient_checkpointing: true
# For evaluation: the publisher's settings without thinking. GRPO samples from the whole softmax.
sampling: {thinking: false, thinking_budget: 256, temperature: 0.7, top_p: 0.8, top_k: 20, presence_penalty: 1.5}

stages:
  - name: sft
    data:
      - {player: scientist, games: 15000}
      - {player: fallible, games: 1000}
    max_steps: 1000
    per_device_train_batch_size: 8
    gradient_accumulation_steps: 2
    learning_rate: 3e-4
    warmup_steps: 0.03
    max_length: 8192
    dev_steps: 250

  - name: grpo
    start: sft
    rewards: {win: 1}  # from a start that submits too soon to win, add stop: 0.2
    credit: decision
    max_steps: 200
    num_generations: 4  # small groups and little momentum did best on the tiny model
    adam_beta1: 0.8
    per_device_train_batch_size: 4
    gradient_accumulation_steps: 32
    learning_rate: 2e-5
    logging_steps: 1
    dev_steps: 25
