//! A feature's statistics, by episode and over all.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::Float64Array;
use awr_core::Array2;
use awr_stats::{mean, quantile, std_dev};
use serde_json::{Value, json};

use super::{Written, column::nested};

type Statistic = fn(&[f32]) -> f32;

const STATISTICS: [(&str, Statistic); 9] = [
    ("min", |values| quantile(values, 0.0)),
    ("max", |values| quantile(values, 1.0)),
    ("mean", mean),
    ("std", std_dev),
    ("q01", |values| quantile(values, 0.01)),
    ("q10", |values| quantile(values, 0.1)),
    ("q50", |values| quantile(values, 0.5)),
    ("q90", |values| quantile(values, 0.9)),
    ("q99", |values| quantile(values, 0.99)),
];

impl Written {
    /// A row of each of the `episodes` has this `shape`. `counts` are their frames.
    pub(super) fn add_stats(
        &mut self,
        key: &str,
        shape: &[usize],
        episodes: &[Array2],
        counts: &[usize],
    ) -> Result<()> {
        let by_episode = Vec::from_iter(episodes.chunks(1).map(statistics));
        let (overall, mut json, mut listing) =
            (statistics(episodes), json!({}), std::mem::take(&mut self.listing));
        for (i, (name, _)) in STATISTICS.iter().enumerate() {
            let values = by_episode.iter().flatten().map(|column| f64::from(column[i]));
            let column = nested(Arc::new(Float64Array::from_iter_values(values)), shape)?;
            listing = listing.with_column(&format!("stats/{key}/{name}"), column);
            let flat = Vec::from_iter(overall.iter().map(|column| json!(column[i])));
            let group = |values: Vec<Value>, &len: &usize| values.chunks(len).map(Value::from).collect();
            json[name] = shape.iter().rev().fold(flat, group).remove(0);
        }
        json["count"] = json!([counts.iter().sum::<usize>()]);
        let counts = arrow_array::Int64Array::from_iter_values(counts.iter().map(|&count| count as i64));
        self.listing = listing.with_column(&format!("stats/{key}/count"), nested(Arc::new(counts), &[1])?);
        self.stats.insert(key.into(), json);
        Ok(())
    }
}

/// For each column.
fn statistics(tables: &[Array2]) -> Vec<[f32; STATISTICS.len()]> {
    let of_column = |column: usize| {
        let values = tables.iter().flat_map(|table| table.values.iter().skip(column).step_by(table.width));
        let mut values = Vec::from_iter(values.copied().filter(|value| value.is_finite()));
        values.sort_by(f32::total_cmp);
        STATISTICS.map(|(_, of)| of(&values))
    };
    (0..tables[0].width).map(of_column).collect()
}
