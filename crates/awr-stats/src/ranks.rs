//! Rank statistics.

/// Spearman's rank correlation, with ties sharing their mean rank. `None` if either side is constant.
pub fn spearman(a: &[f32], b: &[f32]) -> Option<f64> {
    assert_eq!(a.len(), b.len());
    let middle = (a.len() as f64 + 1.0) / 2.0;
    let (a, b) = (ranks(a), ranks(b));
    let moment =
        |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| (x - middle) * (y - middle)).sum::<f64>();
    let spread = (moment(&a, &a) * moment(&b, &b)).sqrt();
    (spread > 0.0).then(|| moment(&a, &b) / spread)
}

/// The chance that a positive outscores a negative, a tie counting half. `None` without both kinds.
pub fn roc_auc(scores: &[f32], positive: &[bool]) -> Option<f64> {
    assert_eq!(scores.len(), positive.len());
    let of_positives: Vec<f64> =
        ranks(scores).into_iter().zip(positive).filter_map(|(rank, &is)| is.then_some(rank)).collect();
    let count = of_positives.len() as f64;
    let pairs = count * (scores.len() as f64 - count);
    (pairs > 0.0).then(|| (of_positives.iter().sum::<f64>() - count * (count + 1.0) / 2.0) / pairs)
}

/// Ranks from 1.
fn ranks(values: &[f32]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tie in order.chunk_by(|&a, &b| values[a] == values[b]) {
        for &index in tie {
            ranks[index] = below as f64 + (tie.len() as f64 + 1.0) / 2.0;
        }
        below += tie.len();
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spearman_shares_ranks_between_ties() {
        // Centred ranks (-1.5, 0, 0, 1.5) and (-1.5, -0.5, 0.5, 1.5): 4.5 / sqrt(4.5 * 5).
        let rho = spearman(&[1.0, 7.0, 7.0, 9.0], &[0.0, 1.0, 2.0, 3.0]).unwrap();
        assert!((rho - 0.9_f64.sqrt()).abs() < 1e-12);
        assert_eq!(spearman(&[3.0, 2.0, 1.0], &[1.0, 5.0, 50.0]), Some(-1.0));
        assert_eq!(spearman(&[0.0, -0.0], &[1.0, 2.0]), None);
        assert_eq!(spearman(&[], &[]), None);
    }

    #[test]
    fn auc_counts_a_tie_as_half() {
        // Of four pairs, three are won and one is tied.
        assert_eq!(roc_auc(&[0.1, 0.5, 0.5, 0.9], &[false, false, true, true]), Some(0.875));
        assert_eq!(roc_auc(&[0.1, 0.5], &[true, true]), None);
    }
}
