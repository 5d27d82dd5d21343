//! Our networks against candle-transformers' own, on tiny random weights.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use awr_core::{Compute, Precision, Role, files::write_json};
use candle_core::{D, DType, Device::Cpu, Module, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::{dinov2::DinoVisionTransformer, llama, siglip};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use crate::{
    backend::Backend,
    decoder::{Decoder, Layout},
    dinov2::Dinov2,
    encoder::ImageEncoder,
    ops::to_host,
    pixels::Pixels,
    scorer::PromptSegment,
    sequence::{Mark, Sequence},
    siglip::SiglipTower,
    source::Source,
};

type Tensors = HashMap<String, Tensor>;

fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-0.5..0.5)).collect()
}

/// A model of candle-transformers, and the random tensors that it holds.
fn random<M>(build: impl Fn(VarBuilder) -> candle_core::Result<M>) -> Result<(M, Tensors)> {
    let (variables, mut tensors) = (VarMap::new(), Tensors::new());
    build(VarBuilder::from_varmap(&variables, DType::F32, &Cpu))?;
    for (seed, (name, old)) in (0..).zip(BTreeMap::from_iter(variables.data().lock().unwrap().clone())) {
        tensors.insert(name, Tensor::from_vec(noise(old.elem_count(), seed), old.shape(), &Cpu)?);
    }
    Ok((build(VarBuilder::from_tensors(tensors.clone(), DType::F32, &Cpu))?, tensors))
}

fn save(config: &Value, tensors: &Tensors) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    write_json(&folder.path().join("config.json"), config)?;
    candle_core::safetensors::save(tensors, folder.path().join("model.safetensors"))?;
    Ok(folder)
}

fn source(folder: &TempDir) -> Source<'_> {
    Source { name: folder.path().to_str().unwrap(), progress: &|_| {} }
}

/// As we take it, and as they do.
fn image(side: usize) -> Result<(Pixels, Tensor)> {
    let values = noise(side * side * 3, 0);
    let tensor =
        Tensor::from_slice(&values, (1, side, side, 3), &Cpu)?.permute((0, 3, 1, 2))?.contiguous()?;
    Ok((Pixels { side, values }, tensor))
}

/// With our CPU kernels, and with the operations that a GPU runs.
fn assert_matches(theirs: &Tensor, tolerance: f32, ours: impl Fn(Compute) -> Result<Vec<f32>>) -> Result<()> {
    for device in [awr_core::Device::Cpu, awr_core::Device::Rehearsal(1)] {
        let (ours, theirs) = (ours(Compute { device, precision: Precision::F32.into() })?, to_host(theirs)?);
        assert_eq!(ours.len(), theirs.len());
        for (ours, theirs) in ours.iter().zip(theirs) {
            assert!((ours - theirs).abs() < tolerance, "{device:?}: {ours} against {theirs}");
        }
    }
    Ok(())
}

#[test]
fn siglip_with_a_projector() -> Result<()> {
    let config = json!({
        "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2,
        "image_size": 42, "patch_size": 14,
    });
    let sizes = from_value(config.clone())?;
    let ((tower, projector), tensors) = random(|root| {
        Ok((
            siglip::VisionModel::new(&sizes, false, root.pp("tower"))?,
            candle_nn::linear(16, 12, root.pp("linear"))?,
        ))
    })?;
    let (folder, (pixels, tensor)) = (save(&config, &tensors)?, image(42)?);
    assert_matches(&projector.forward(&tower.forward(&tensor)?)?, 1e-5, |compute| {
        let (file, config) = (source(&folder).file("model.safetensors")?, source(&folder).config()?);
        SiglipTower::load_paligemma(&file, ["tower", "linear"], &config, 12, compute)?
            .features(std::slice::from_ref(&pixels))
    })
}

/// Theirs resizes positions by nearest neighbour, so the image has the size that it was trained on. Its GELU
/// is the tanh approximation, which sets the tolerance.
#[test]
fn dinov2() -> Result<()> {
    let (model, theirs) = random(|root| DinoVisionTransformer::new(root, 2, 8, 2))?;
    let renames = [
        ("cls_token", "embeddings.cls_token"),
        ("pos_embed", "embeddings.position_embeddings"),
        ("patch_embed.proj", "embeddings.patch_embeddings.projection"),
        ("blocks", "encoder.layer"),
        ("attn.proj", "attention.output.dense"),
        (".ls", ".layer_scale"),
        ("gamma", "lambda1"),
    ];
    let mut tensors = Tensors::new();
    for (name, tensor) in theirs {
        let name = renames.iter().fold(name, |name, (from, to)| name.replace(from, to));
        if name.contains("attn.qkv") {
            let names = ["query", "key", "value"]
                .map(|part| name.replace("attn.qkv", &format!("attention.attention.{part}")));
            tensors.extend(names.into_iter().zip(tensor.chunk(3, 0)?));
        } else {
            tensors.insert(name, tensor);
        }
    }
    let config = json!({
        "hidden_size": 8, "mlp_ratio": 4, "num_attention_heads": 2, "image_size": 518, "patch_size": 14,
        "layer_norm_eps": 1e-5,
    });
    let (folder, (pixels, tensor)) = (save(&config, &tensors)?, image(518)?);
    assert_matches(&model.get_intermediate_layers(&tensor, &[1], false, false, false)?, 3e-4, |compute| {
        let features =
            Dinov2::load(source(&folder), 518, &[2], compute)?.features(std::slice::from_ref(&pixels))?;
        // They leave out the class token.
        Ok(features[8..].to_vec())
    })
}

#[test]
fn llama_decoder() -> Result<()> {
    let config = json!({
        "vocab_size": 50, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "head_dim": 8,
        "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64, "rms_norm_eps": 1e-5,
        "rope_theta": 100.,
    });
    let sizes = from_value::<llama::LlamaConfig>(config.clone())?.into_config(false);
    let (model, tensors) = random(|root| llama::Llama::load(root, &sizes))?;
    let (folder, ids) = (save(&config, &tensors)?, Vec::from_iter((0..20).map(|i: u32| i * i % 50)));
    let mut cache = llama::Cache::new(false, DType::F32, &sizes, &Cpu)?;
    let logits = model.forward(&Tensor::new(&ids[..], &Cpu)?.unsqueeze(0)?, 0, &mut cache)?;
    assert_matches(&candle_nn::ops::log_softmax(&logits, D::Minus1)?, 1e-5, |compute| {
        let weights = source(&folder).weights(Backend::new(compute, Role::Scoring)?)?;
        let decoder = Decoder::load(&weights, Layout::Llama("model"), source(&folder).config()?)?;
        let mut sequence = Sequence::default();
        sequence.add_tail(Mark::default(), &[PromptSegment::Text(ids.clone())], 1);
        Ok(decoder.log_probs(&sequence, None, |_, log_p| log_p.to_vec())?.concat())
    })
}
