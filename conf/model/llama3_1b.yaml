# The dimensions of Llama 3.2 1B.
defaults: [hf, _self_]
seq_len: 2048
batch_size: 2
config:
  model_type: llama
  architectures: [LlamaForCausalLM]
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 16
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: true
