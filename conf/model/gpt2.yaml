# GPT-2 small.
defaults: [hf, _self_]
seq_len: 1024
config:
  model_type: gpt2
  architectures: [GPT2LMHeadModel]
  n_embd: 768
  n_layer: 12
  n_head: 12
  n_positions: 1024
  vocab_size: 50257
