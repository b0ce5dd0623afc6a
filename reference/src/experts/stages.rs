//! The stages that move rows between the order of tokens and the order of experts.

/// The routes of many tokens, sorted by expert.
#[derive(Clone, Debug, PartialEq)]
pub struct Compacted {
    /// The input of each sorted route.
    pub rows: Vec<f64>,
    /// The expert of each sorted route.
    pub sorted_ids: Vec<usize>,
    /// Where each route went.
    pub positions: Vec<usize>,
}

/// Sorts routes by expert, and keeps the order of those with the same one.
///
/// `x` is `[tokens, width]` and `ids` is `[tokens, k]`.
///
/// # Panics
///
/// If the two do not agree on the number of tokens.
pub fn compact(x: &[f64], ids: &[usize], k: usize) -> Compacted {
    let width = x.len() * k / ids.len();
    assert_eq!(ids.len() / k * width, x.len(), "length of x");
    let mut routes: Vec<usize> = (0..ids.len()).collect();
    routes.sort_by_key(|&route| ids[route]);

    let mut positions = vec![0; ids.len()];
    routes.iter().enumerate().for_each(|(position, &route)| positions[route] = position);
    let rows = routes.iter().flat_map(|route| &x[route / k * width..][..width]).copied().collect();
    Compacted { rows, sorted_ids: routes.iter().map(|&route| ids[route]).collect(), positions }
}

/// For each route, its expert's row of `bias`, which is `[experts, width]`, or zeros.
///
/// # Panics
///
/// If an id names no row.
pub fn bias(bias: Option<&[f64]>, ids: &[usize], width: usize) -> Vec<f64> {
    let row = |id: usize| (0..width).map(move |i| bias.map_or(0.0, |bias| bias[id * width + i]));
    ids.iter().copied().flat_map(row).collect()
}

/// One token's result: Σⱼ weights\[j\]·rows\[positions\[j\]\], with rows of `width`.
///
/// # Panics
///
/// If a position names no row, or there is not one for each weight.
pub fn route(rows: &[f64], width: usize, positions: &[usize], weights: &[f64]) -> Vec<f64> {
    assert_eq!(positions.len(), weights.len(), "lengths of positions and weights");
    let column = |i: usize| {
        positions.iter().zip(weights).map(|(at, weight)| weight * rows[at * width + i]).sum()
    };
    (0..width).map(column).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_to_one_expert_keep_the_order_of_their_tokens() {
        let compacted = compact(&[10.0, 20.0], &[5, 0, 3, 5], 2);
        assert_eq!(compacted.sorted_ids, [0, 3, 5, 5]);
        assert_eq!(compacted.rows, [10.0, 20.0, 10.0, 20.0]);
        assert_eq!(compacted.positions, [2, 0, 1, 3]);
    }

    #[test]
    fn a_row_starts_at_its_experts_bias_or_at_zero() {
        assert_eq!(bias(Some(&[1.0, 2.0, 3.0, 4.0]), &[1, 0], 2), [3.0, 4.0, 1.0, 2.0]);
        assert_eq!(bias(None, &[1, 0], 2), [0.0; 4]);
    }

    #[test]
    fn each_weight_meets_the_row_at_its_position() {
        let rows = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        assert_eq!(route(&rows, 2, &[2, 0], &[10.0, 1.0]), [51.0, 62.0]);
    }
}
