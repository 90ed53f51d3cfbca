# The dimensions of Llama 3.1 8B.
defaults: [hf, _self_]
seq_len: 2048
batch_size: 1
config:
  model_type: llama
  architectures: [LlamaForCausalLM]
  hidden_size: 4096
  intermediate_size: 14336
  num_hidden_layers: 32
  num_attention_heads: 32
  num_key_value_heads: 8
  vocab_size: 128256
  tie_word_embeddings: false
