# A table of hosted and local models on the 460 dev games. Copy it, and put in your own models and prices.
players:
  - &openai
    name: gpt-5-mini, low
    player: https://api.openai.com/v1
    model: gpt-5-mini
    key_variable: OPENAI_API_KEY
    sampling: {reasoning_effort: low, max_answer_tokens: 32000}
    prices: {input: 0.25, cached: 0.025, output: 2}  # dollars a million tokens
    max_cost: 50
    concurrency: 64
  - <<: *openai
    name: gpt-5-mini, high
    sampling: {reasoning_effort: high, max_answer_tokens: 32000}
  - player: https://openrouter.ai/api/v1  # which reports each call's cost
    model: qwen/qwen3-32b
    key_variable: OPENROUTER_API_KEY
    sampling:
      {thinking: true, temperature: 0.6, top_p: 0.95, top_k: 20, extra_body: {provider: {require_parameters: true}}}
    max_cost: 20
    concurrency: 32
  - player: Qwen/Qwen3.5-2B  # runs here
    dialect: json
    sampling: {temperature: 0.7, top_p: 0.8, top_k: 20, min_p: 0.05, max_answer_tokens: 512}
  - player: scientist
