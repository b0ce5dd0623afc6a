//! The choice of a token's experts.

use crate::activation::sigmoid;
use crate::rows::{softmax, top_k};

/// How logits become scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Score {
    /// Qwen's: the softmax over all experts.
    Softmax,
    /// Kimi's: the sigmoid of each logit.
    Sigmoid,
}

/// Equal runs of neighbouring experts, of which only the best may be chosen from.
///
/// A group is as good as the sum of its two best biased scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Groups {
    /// How many there are.
    pub count: usize,
    /// How many stay in the choice.
    pub kept: usize,
}

/// Picks the experts with the best scores. A tie goes to the lower index.
#[derive(Clone, Debug, PartialEq)]
pub struct Router {
    /// How logits become scores.
    pub score: Score,
    /// Added to the scores for the choice, but not for the weights.
    pub bias: Option<Vec<f64>>,
    /// Narrows the choice.
    pub groups: Option<Groups>,
    /// Whether the chosen scores are divided by their sum.
    pub renormalizes: bool,
    /// Multiplies the weights last.
    pub scale: f64,
}

/// One token's experts, best first.
#[derive(Clone, Debug, PartialEq)]
pub struct Routes {
    /// The experts.
    pub ids: Vec<usize>,
    /// What each counts for.
    pub weights: Vec<f64>,
}

/// Added to the sum that renormalises, since sigmoids can all vanish.
const SUM_EPS: f64 = 1e-20;

impl Router {
    /// A router whose weights are the scores as they are.
    pub fn new(score: Score) -> Self {
        Self { score, bias: None, groups: None, renormalizes: false, scale: 1.0 }
    }

    /// The best `k` experts.
    ///
    /// # Panics
    ///
    /// If fewer than `k` can be chosen, or the bias or the groups do not fit the logits.
    pub fn choose(&self, logits: &[f64], k: usize) -> Routes {
        let scores = self.scores(logits);
        let mut merits = scores.clone();
        if let Some(bias) = &self.bias {
            assert_eq!(bias.len(), logits.len(), "length of the bias");
            merits.iter_mut().zip(bias).for_each(|(merit, bias)| *merit += bias);
        }
        let mut ranking = top_k(&merits, merits.len());
        if let Some(groups) = self.groups {
            assert!(logits.len().is_multiple_of(groups.count), "the groups must be equal");
            let size = logits.len() / groups.count;
            let best_two = |group: &[f64]| top_k(group, 2).iter().map(|&i| group[i]).sum();
            let group_merits: Vec<f64> = merits.chunks(size).map(best_two).collect();
            let kept = top_k(&group_merits, groups.kept);
            ranking.retain(|id| kept.contains(&(id / size)));
        }
        let ids = ranking[..k].to_vec();

        let sum: f64 = ids.iter().map(|&id| scores[id]).sum();
        let divisor = if self.renormalizes { sum + SUM_EPS } else { 1.0 };
        let weights = ids.iter().map(|&id| scores[id] / divisor * self.scale).collect();
        Routes { ids, weights }
    }

    fn scores(&self, logits: &[f64]) -> Vec<f64> {
        match self.score {
            Score::Softmax => softmax(logits),
            Score::Sigmoid => logits.iter().copied().map(sigmoid).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check;

    #[test]
    fn a_tie_goes_to_the_lower_index() {
        let router = Router { renormalizes: true, ..Router::new(Score::Softmax) };
        let routes = router.choose(&[2.0, 3.0, 2.0, 2.0], 2);
        assert_eq!(routes.ids, [1, 0]);
        check(&routes.weights, &[0.7310586, 0.2689414], 1e-7).unwrap();
    }

    #[test]
    fn the_softmax_counts_the_experts_that_are_not_chosen() {
        assert_eq!(Router::new(Score::Softmax).choose(&[7.0; 4], 2).weights, [0.25; 2]);
    }

    #[test]
    fn the_bias_picks_experts_but_does_not_weigh_them() {
        let bias = Some(vec![0.0, 0.0, 1.0]);
        let router = Router { bias, scale: 2.0, ..Router::new(Score::Sigmoid) };
        assert_eq!(router.choose(&[3.0, 1.0, 0.0], 1), Routes { ids: vec![2], weights: vec![1.0] });
    }

    #[test]
    fn a_group_is_as_good_as_its_best_two() {
        // The first group has the best expert, and the last one the best sum of all three.
        let logits = [9.0, -9.0, -9.0, 1.0, 2.0, -9.0, 1.0, 1.0, 1.0];
        let groups = Some(Groups { count: 3, kept: 1 });
        assert_eq!(Router { groups, ..Router::new(Score::Sigmoid) }.choose(&logits, 2).ids, [4, 3]);
    }
}
