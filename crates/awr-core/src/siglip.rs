//! A SigLIP tower's config and tensor names. candle runs the tower, and a policy's export carries it along.

use serde::Deserialize;

pub const PATCH_EMBEDDING: &str = "embeddings.patch_embedding";
pub const POSITION_EMBEDDING: &str = "embeddings.position_embedding.weight";
pub const LAYERS: &str = "encoder.layers";
pub const POST_LAYERNORM: &str = "post_layernorm";
/// These four are within a layer.
pub const NORMS: [&str; 2] = ["layer_norm1", "layer_norm2"];
pub const QKV: [&str; 3] = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"];
pub const OUT: &str = "self_attn.out_proj";
pub const MLP: [&str; 2] = ["mlp.fc1", "mlp.fc2"];

/// SmolVLM2's published files leave out what equals transformers' defaults.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct SiglipConfig {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub image_size: usize,
    pub patch_size: usize,
    pub layer_norm_eps: f32,
}

impl Default for SiglipConfig {
    fn default() -> Self {
        Self {
            hidden_size: 1152,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 16,
            image_size: 224,
            patch_size: 32,
            layer_norm_eps: 1e-6,
        }
    }
}
