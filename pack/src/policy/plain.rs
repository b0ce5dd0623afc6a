//! The layers without state. Those of `torch.nn` have its arguments and defaults.

use deltastep_image::layer::{Activation, Clamp, Frame, Function, Linear, Mlp, Norm, Row, Slice};
use deltastep_image::{Layer, Need, Role};
use safetensors::Dtype;
use serde_json::Value as Json;

use super::entry::{finite, lacks};
use super::{Part, Site};
use crate::error::{Result, refuse};
use crate::families::names;
use crate::json::Setting;
use crate::weights::Weights;

/// (x − `mean`)/(`std` + `eps`), or (x − `mean`)/√(`var` + `eps`).
pub(super) fn normalize<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (mean, eps) = (Numbers::read(site, "mean")?, site.entry.number("eps")?.unwrap_or(0.0));
    let (std, var) = (Numbers::read(site, "std")?, Numbers::read(site, "var")?);
    site.entry.finish()?;
    let (spread, root): (_, fn(f64) -> f64) = match (std, var) {
        (Some(std), None) => (std, |it| it),
        (None, Some(var)) => (var, f64::sqrt),
        _ => refuse!("it needs either `std` or `var`"),
    };
    Part::new(Layer::Normalize(Row { width: site.width }), move |need| {
        if need.role == Role::Offset {
            return mean.as_ref().unwrap_or(&Numbers::ZERO).weights(site, need, |mean| -mean);
        }
        let scale = |spread: f64| 1.0 / root(spread + f64::from(eps));
        let is_usable =
            |&spread: &f64| spread >= 0.0 && (0.0..f32::MAX.into()).contains(&scale(spread));
        let values = spread.values(site, need)?;
        if let Some(index) = values.iter().position(|spread| !is_usable(spread)) {
            let (key, value) = (spread.key, values[index]);
            refuse!(
                "element {index} of `{key}` is {value}, so it cannot divide; is `eps` missing?"
            );
        }
        spread.weights(site, need, scale)
    })
}

/// x·`scale` + `offset`.
pub(super) fn rescale<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let scale = Numbers::read(site, "scale")?.unwrap_or(Numbers::ONE);
    let offset = Numbers::read(site, "offset")?.unwrap_or(Numbers::ZERO);
    Part::new(Layer::Rescale(Row { width: site.width }), move |need| {
        (if need.role == Role::Scale { &scale } else { &offset }).weights(site, need, |it| it)
    })
}

pub(super) fn clamp<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let bound = |key, open: f64| {
        let read = |json| {
            if f64::from_json(json) == Some(open) { Some(None) } else { finite(json).map(Some) }
        };
        site.entry.get(key, "a number", read).map(Option::flatten)
    };
    let (min, max) = (bound("min", f64::NEG_INFINITY)?, bound("max", f64::INFINITY)?);
    site.entry.finish()?;
    match (min, max) {
        (None, None) => refuse!("it needs `min`, `max` or both"),
        (Some(min), Some(max)) if min > max => refuse!("`min` is {min}, above the `max` of {max}"),
        _ => Part::weightless(Layer::Clamp(Clamp { width: site.width, min, max })),
    }
}

/// `x[start:stop]`.
pub(super) fn slice<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (start, all) = (site.entry.whole("start", 0)?.unwrap_or(0), site.width);
    let stop = site.entry.size("stop")?.unwrap_or(all);
    if start >= stop || stop > all {
        refuse!("from `start` {start} to `stop` {stop} is no part of {all} elements");
    }
    Part::weightless(Layer::Slice(Slice { start, width: stop - start }))
}

pub(super) fn linear<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let prefix = site.prefix()?;
    site.check_width("in_features")?;
    let outputs = site.rows("out_features", &format!("{prefix}weight"))?;
    let bias = site.entry.flag("bias")?.unwrap_or(true);
    weight_and_bias(site, Layer::Linear(Linear { inputs: site.width, outputs, bias }), prefix)
}

pub(super) fn layer_norm<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let eps = site.entry.positive("eps")?.unwrap_or(1e-5);
    norm(site, Layer::LayerNorm, Some(eps), site.entry.flag("bias")?.unwrap_or(true))
}

/// PyTorch's default for `eps` depends on the type of the input, and FLA's is another: so it has none.
pub(super) fn rms_norm<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let eps = site.entry.positive("eps")?;
    norm(site, Layer::RmsNorm, eps, site.entry.flag("bias")?.unwrap_or(false))
}

fn norm<'s>(
    site: &'s Site<'s>,
    layer: fn(Norm) -> Layer,
    eps: Option<f32>,
    bias: bool,
) -> Result<Part<'s>> {
    let is_own = |json: &Json| [json, &json[0]].contains(&&site.width.into()) && json[1].is_null();
    site.entry.get(
        "normalized_shape",
        &format!("{}, the width that it is given", site.width),
        |it| is_own(it).then_some(()),
    )?;
    let weight = site.entry.flag("elementwise_affine")?.unwrap_or(true);
    site.entry.allow(&["module"]);
    site.entry.finish()?;
    let prefix = if weight { site.prefix()? } else { String::new() };
    let eps = eps.ok_or_else(|| lacks("eps"))?;
    weight_and_bias(
        site,
        layer(Norm { width: site.width, eps, weight, bias: weight && bias }),
        prefix,
    )
}

fn weight_and_bias<'s>(site: &'s Site<'s>, layer: Layer, prefix: String) -> Result<Part<'s>> {
    Part::new(layer, move |need| match need.role {
        Role::Bias => site.optional(&format!("{prefix}bias"), need, "bias"),
        _ => site.tensors.for_need(&format!("{prefix}weight"), need),
    })
}

pub(super) fn relu<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    activation(site, Function::Relu, 0.0)
}

pub(super) fn elu<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    activation(site, Function::Elu, site.entry.number("alpha")?.unwrap_or(1.0))
}

pub(super) fn gelu<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let forms = [("none", Function::Gelu), ("tanh", Function::GeluTanh)];
    activation(site, site.entry.word("approximate", &forms)?.unwrap_or(Function::Gelu), 0.0)
}

pub(super) fn silu<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    activation(site, Function::Silu, 0.0)
}

pub(super) fn sigmoid<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    activation(site, Function::Sigmoid, 0.0)
}

pub(super) fn tanh<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    activation(site, Function::Tanh, 0.0)
}

fn activation<'s>(site: &'s Site<'s>, function: Function, alpha: f32) -> Result<Part<'s>> {
    site.entry.flag("inplace")?;
    Part::weightless(Layer::Activation(Activation { width: site.width, function, alpha }))
}

/// FLA's, whose tensors have the same names as in transformers' MLPs.
pub(super) fn gated_mlp<'s>(site: &'s Site<'s>) -> Result<Part<'s>> {
    let (frame, prefix) = (site.frame()?, site.prefix()?);
    site.check_activation()?;
    let width = site.rows("intermediate_size", &format!("{prefix}gate_proj.weight"))?;
    let mlp = Mlp { frame, width, ..Mlp::default() };
    Part::new(Layer::Mlp(mlp), move |need| names::mlp(site.tensors, &prefix, need))
}

impl Site<'_> {
    /// For a layer of FLA or transformers, with nothing around it.
    pub(super) fn frame(&self) -> Result<Frame> {
        self.check_width("hidden_size")?;
        Ok(Frame { hidden: self.width, ..Frame::default() })
    }

    pub(super) fn check_activation(&self) -> Result<()> {
        self.entry.word("hidden_act", &[("silu", ()), ("swish", ())]).map(drop)
    }
}

/// A setting with a value for each element.
struct Numbers<'s> {
    key: &'static str,
    source: Source<'s>,
}

enum Source<'s> {
    Tensor(&'s str),
    List(Vec<f32>),
    Same(f32),
}

impl<'s> Numbers<'s> {
    const ZERO: Self = Self { key: "0", source: Source::Same(0.0) };
    const ONE: Self = Self { key: "1", source: Source::Same(1.0) };

    fn read(site: &Site<'s>, key: &'static str) -> Result<Option<Self>> {
        let must_be = format!("the name of a tensor, a number, or {} numbers", site.width);
        let source = site.entry.get(key, &must_be, |json| match json {
            Json::String(name) => Some(Source::Tensor(name)),
            Json::Array(list) if list.len() == site.width as usize => {
                list.iter().map(finite).collect::<Option<_>>().map(Source::List)
            }
            _ => finite(json).map(Source::Same),
        })?;
        Ok(source.map(|source| Self { key, source }))
    }

    fn values(&self, site: &Site<'_>, need: Need) -> Result<Vec<f64>> {
        let values = match self.source {
            // Running statistics are often kept in f64.
            Source::Tensor(name)
                if site.tensors.get(name).is_some_and(|it| it.dtype == Dtype::F64) =>
            {
                return site.tensors.doubles(name, site.width);
            }
            Source::Tensor(name) => site.tensors.for_need(name, need)?.values()?,
            Source::List(ref list) => list.clone(),
            Source::Same(number) => vec![number; site.width as usize],
        };
        Ok(values.into_iter().map(f64::from).collect())
    }

    /// A function of each value, rounded once.
    fn weights(&self, site: &Site<'_>, need: Need, of: impl Fn(f64) -> f64) -> Result<Weights> {
        let name = if let Source::Tensor(name) = self.source { name } else { self.key };
        let values = self.values(site, need)?.into_iter().map(|value| of(value) as f32);
        Ok(Weights::vector(name, values.collect()))
    }
}
