//! The programs that `bench/harness/jobs` asks for, in files of the same names.

mod experts;
mod linear;
mod mixers;
mod recurrences;
mod rows;

use deltastep::Builder;

use crate::Result;
use crate::kit::Kit;

/// A name, and what adds its ops to a program.
type Recipe = (&'static str, fn(&mut Builder<'_>, &mut Kit<'_>) -> Result<()>);

/// As in the harness, and as `DeltaShape` has it by default.
const NORM_EPS: f32 = 1e-5;

/// Follows the recipe of this name.
pub fn build(name: &str, builder: &mut Builder<'_>, kit: &mut Kit<'_>) -> Result<()> {
    let families =
        [experts::RECIPES, linear::RECIPES, mixers::RECIPES, recurrences::RECIPES, rows::RECIPES];
    let recipe = families.into_iter().flatten().find(|(own, _)| *own == name);
    recipe.ok_or_else(|| format!("this build has no recipe `{name}`"))?.1(builder, kit)
}
