# A Llama of 4 million parameters, which +sweep=llm runs on CPUs.
defaults: [hf, _self_]
seq_len: 64
batch_size: 2
cpu_batch_size: 2
config:
  model_type: llama
  architectures: [LlamaForCausalLM]
  hidden_size: 256
  intermediate_size: 768
  num_hidden_layers: 4
  num_attention_heads: 8
  num_key_value_heads: 2
  vocab_size: 4096
  tie_word_embeddings: true
