# BERT base, as a masked language model.
defaults: [hf, _self_]
seq_len: 512
batch_size: 16
config:
  model_type: bert
  architectures: [BertForMaskedLM]
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  max_position_embeddings: 512
  vocab_size: 30522
