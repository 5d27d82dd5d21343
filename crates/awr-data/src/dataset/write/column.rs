//! A column of the source's rows that is carried over, in the type that its feature declares.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::{ArrayRef, BooleanArray, Float64Array, ListArray, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_cast::cast;
use arrow_schema::{DataType, Field};
use arrow_select::take::take;
use serde_json::Value;

use super::Excerpt;
use crate::columns::{self, flatten};
use crate::dataset::info::whole;
use crate::dataset::rows::{INTERVENTION, SUCCESS};

pub(super) struct Column {
    pub key: String,
    pub feature: Value,
    pub kind: DataType,
    pub shape: Vec<usize>,
}

impl Column {
    /// `None` unless it holds numbers or text that mean the same in another dataset, as the number of a row
    /// in some table under `meta/` does not.
    pub fn new(key: &str, feature: &Value) -> Option<Self> {
        let kind = match feature["dtype"].as_str()? {
            "bool" => DataType::Boolean,
            "string" => DataType::Utf8,
            name => {
                name.replace("uint", "UInt").replace("int", "Int").replace("float", "Float").parse().ok()?
            }
        };
        let shape = feature["shape"].as_array()?.iter().map(|len| whole(len).filter(|&len| len > 0));
        let mut shape: Vec<_> = shape.collect::<Option<_>>()?;
        shape.extend(shape.is_empty().then_some(1));
        let is_reference = key.ends_with("index") || key.starts_with("annotation.");
        (!is_reference).then(|| Self { key: key.into(), feature: feature.clone(), kind, shape })
    }

    /// The number of values in a row is what `sample` has, whatever was declared.
    pub fn fit(&mut self, sample: &ArrayRef) -> Result<()> {
        let width = flatten(sample)?.1;
        if self.shape.iter().try_fold(1usize, |all, &len| all.checked_mul(len)) != Some(width) {
            self.shape = vec![width];
        }
        self.feature["shape"] = self.shape.clone().into();
        self.feature["names"] = self.feature["names"].take();
        Ok(())
    }

    /// `rows` has all of the excerpt's episode.
    pub fn select(&self, excerpt: &Excerpt, rows: &RecordBatch) -> Result<ArrayRef> {
        let Some(all) = rows.column_by_name(&self.key) else {
            ensure!(self.key == INTERVENTION, "it is missing");
            return Ok(Arc::new(BooleanArray::from(vec![false; excerpt.len()])));
        };
        let mut frames = Vec::from_iter(excerpt.frames().map(|frame| frame as u32));
        // What marks the episode's end or its success must not go with the tail.
        if (self.key.starts_with("next.") || SUCCESS.contains(&&*self.key))
            && let (Some(last), Ok(values)) = (frames.last_mut(), columns::floats(all))
        {
            *last = (*last..values.len() as u32)
                .fold(*last, |a, b| if values[b as usize] > values[a as usize] { b } else { a });
        }
        let (values, width) = flatten(&take(all, &UInt32Array::from(frames), None)?)?;
        ensure!(
            width == self.shape.iter().product::<usize>(),
            "it has {width} values a row, not {:?}",
            self.shape
        );
        let values = cast(&self.repair(excerpt, values, width)?, &self.kind)?;
        if self.shape == [1] { Ok(values) } else { nested(values, &self.shape) }
    }

    /// A glitch in the state or the action would spoil the statistics, so it is written as it was interpolated.
    fn repair(&self, excerpt: &Excerpt, values: ArrayRef, width: usize) -> Result<ArrayRef> {
        let Excerpt { dataset, episode, .. } = excerpt;
        let mut vectors = dataset.info.vectors.iter().zip([&episode.state, &episode.action]);
        let own = vectors.find(|(keys, _)| keys.contains(&self.key) && !episode.repaired.is_empty());
        let Some((keys, repaired)) = own else { return Ok(values) };
        let declared = |key: &String| whole(&dataset.info.features[key]["shape"][0]).unwrap_or(1);
        let start: usize = keys.iter().take_while(|&key| *key != self.key).map(declared).sum();
        let mut values = columns::floats(&values)?;
        for (row, frame) in values.chunks_mut(width).zip(excerpt.frames()) {
            if episode.repaired.binary_search(&frame).is_ok() {
                let own =
                    repaired.row(frame).get(start..start + width).context("its shape is not as declared")?;
                row.iter_mut().zip(own).for_each(|(value, &own)| *value = own.into());
            }
        }
        Ok(Arc::new(Float64Array::from(values)))
    }
}

/// Groups values into rows of this shape.
pub(super) fn nested(values: ArrayRef, shape: &[usize]) -> Result<ArrayRef> {
    shape.iter().rev().try_fold(values, |values, &len| {
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        let offsets = OffsetBuffer::from_repeated_length(len, values.len() / len);
        Ok(Arc::new(ListArray::try_new(field, offsets, values, None)?) as ArrayRef)
    })
}
