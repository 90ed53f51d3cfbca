# ViT-B/16 on ImageNet's shape.
defaults: [hf, _self_]
batch_size: 64
cpu_batch_size: 2
config:
  model_type: vit
  architectures: [ViTForImageClassification]
  hidden_size: 768
  intermediate_size: 3072
  num_hidden_layers: 12
  num_attention_heads: 12
  image_size: 224
  patch_size: 16
  num_labels: 1000
