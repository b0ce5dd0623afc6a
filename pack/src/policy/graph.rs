//! From the entries of a list to records that take each other's values.

use std::collections::BTreeMap;

use deltastep_image::layer::{Frame, Gdn, Kda, Mamba2, Mlp, Norm, Port, Row};
use deltastep_image::{Layer, MAX_PORTS, Name, Role, Value};
use serde_json::Value as Json;

use super::entry::{Entry, lacks};
use super::{MAX_SIZE, Part, Site, plain, recurrent, some_of};
use crate::error::{Error, Result, refuse};
use crate::plan::Plan;
use crate::tensors::Tensors;

type Read = for<'s> fn(&'s Site<'s>) -> Result<Part<'s>>;

/// How a type of layer gets its values.
#[derive(Clone, Copy)]
enum Kind {
    /// One: its `input`, or else the last layer's.
    Single(Read),
    /// Those that its `inputs` name.
    Join,
    /// Two of equal width, that its `inputs` name.
    Pair(fn(Row) -> Layer),
    /// As a single one, and it adds that to the value of its own `layers`.
    Residual,
}

const TYPES: &[(&str, Kind)] = &[
    ("Normalize", Kind::Single(plain::normalize)),
    ("Rescale", Kind::Single(plain::rescale)),
    ("Clamp", Kind::Single(plain::clamp)),
    ("Slice", Kind::Single(plain::slice)),
    ("Join", Kind::Join),
    ("Add", Kind::Pair(Layer::Add)),
    ("Multiply", Kind::Pair(Layer::Multiply)),
    ("Residual", Kind::Residual),
    ("Linear", Kind::Single(plain::linear)),
    ("LayerNorm", Kind::Single(plain::layer_norm)),
    ("RMSNorm", Kind::Single(plain::rms_norm)),
    ("ReLU", Kind::Single(plain::relu)),
    ("ELU", Kind::Single(plain::elu)),
    ("GELU", Kind::Single(plain::gelu)),
    ("SiLU", Kind::Single(plain::silu)),
    ("Sigmoid", Kind::Single(plain::sigmoid)),
    ("Tanh", Kind::Single(plain::tanh)),
    ("GatedMLP", Kind::Single(plain::gated_mlp)),
    ("GatedDeltaNet", Kind::Single(recurrent::fla_gdn)),
    ("KimiDeltaAttention", Kind::Single(recurrent::fla_kda)),
    ("Qwen3_5GatedDeltaNet", Kind::Single(recurrent::qwen3_5_gdn)),
    ("Qwen3NextGatedDeltaNet", Kind::Single(recurrent::qwen3_next_gdn)),
    ("KimiLinearDeltaAttention", Kind::Single(recurrent::kimi_kda)),
    ("Mamba2Mixer", Kind::Single(recurrent::mamba2)),
];

/// A plan in the making.
pub(super) struct Graph<'g> {
    tensors: &'g Tensors,
    plan: Plan,
    named: BTreeMap<&'g str, Value>,
}

impl<'g> Graph<'g> {
    pub fn plan(
        tensors: &'g Tensors,
        inputs: &'g [Json],
        layers: &'g [Json],
        outputs: &[&str],
    ) -> Result<Plan> {
        if outputs.is_empty() || inputs.len() + outputs.len() > MAX_PORTS {
            refuse!("a policy needs an output, and has at most {MAX_PORTS} inputs and outputs");
        }
        let mut graph = Self { tensors, plan: Plan::new("policy"), named: BTreeMap::new() };
        for (index, input) in inputs.iter().enumerate() {
            graph.input(input).map_err(|error| error.within(format_args!("inputs[{index}]")))?;
        }
        graph.layers(layers, (inputs.len() == 1).then_some(Value(0)))?;
        for (index, name) in outputs.iter().enumerate() {
            if outputs[..index].contains(name) {
                refuse!("`outputs` has `{name}` twice");
            }
            graph.output(name).map_err(|error| error.within(format_args!("outputs[{index}]")))?;
        }
        graph.check_all_are_taken()?;
        Ok(graph.plan)
    }

    fn input(&mut self, json: &'g Json) -> Result<()> {
        let entry = Entry::new(json)?;
        let (name, width) = (entry.text("name")?, entry.size("width")?);
        entry.finish()?;
        let name = name.ok_or_else(|| lacks("name"))?;
        let port = Port { width: width.ok_or_else(|| lacks("width"))?, ..Port::default() };
        let value = self.push(name, Part::weightless(Layer::Input(port))?, &[])?;
        self.name(name, value)
    }

    fn output(&mut self, name: &str) -> Result<()> {
        let value = self.value(name)?;
        if matches!(self.layer_of(value), Layer::Input(_)) {
            refuse!("`{name}` is an input; an output is the `name` of a layer");
        }
        let port = Port { width: self.width(value), ..Port::default() };
        self.push(name, Part::weightless(Layer::Output(port))?, &[value]).map(drop)
    }

    /// Adds layers, of which the first takes `last` by default. Gives the last one's value.
    fn layers(&mut self, layers: &'g [Json], mut last: Option<Value>) -> Result<Option<Value>> {
        for (index, json) in layers.iter().enumerate() {
            let kind = json["type"].as_str().map(|kind| format!(" ({kind})")).unwrap_or_default();
            let blame = |error: Error| error.within(format_args!("layers[{index}]{kind}"));
            last = Some(self.layer(json, last).map_err(blame)?);
        }
        Ok(last)
    }

    fn layer(&mut self, json: &'g Json, last: Option<Value>) -> Result<Value> {
        let entry = Entry::new(json)?;
        let type_name = entry.text("type")?.ok_or_else(|| lacks("type"))?;
        let Some(&(_, kind)) = TYPES.iter().find(|(name, _)| *name == type_name) else {
            let names: Vec<_> = TYPES.iter().map(|(name, _)| *name).collect();
            refuse!("this type is unknown; there are {}", names.join(", "));
        };
        let name = entry.text("name")?;
        let module = json["module"].as_str().filter(|module| !module.is_empty());
        let label = name.or(module).unwrap_or(type_name);

        let value = match kind {
            Kind::Single(read) => {
                let x = self.one_input(&entry, last)?;
                let site = Site { entry: &entry, tensors: self.tensors, width: self.width(x) };
                let part = read(&site)?;
                // First, since a misspelt size would otherwise show as a tensor of the wrong shape.
                entry.finish()?;
                self.push(label, part, &[x])?
            }
            Kind::Join => {
                let inputs = self.several_inputs(&entry)?;
                let width = inputs.iter().map(|&it| self.width(it)).fold(0, u32::saturating_add);
                self.push(label, Part::weightless(Layer::Join(Row { width }))?, &inputs)?
            }
            Kind::Pair(layer) => match self.several_inputs(&entry)?[..] {
                [a, b] => self.pair(label, layer, [a, b])?,
                _ => refuse!("it takes two `inputs`"),
            },
            Kind::Residual => {
                let (x, layers) = (self.one_input(&entry, last)?, entry.list("layers")?);
                entry.finish()?;
                self.residual(label, x, layers.ok_or_else(|| lacks("layers"))?)?
            }
        };
        name.map_or(Ok(()), |name| self.name(name, value))?;
        Ok(value)
    }

    fn one_input(&self, entry: &Entry<'_>, last: Option<Value>) -> Result<Value> {
        match (entry.text("input")?, last) {
            (Some(name), _) => self.value(name),
            (None, Some(last)) => Ok(last),
            (None, None) => refuse!("it needs `input`, because the policy has several"),
        }
    }

    fn several_inputs(&self, entry: &Entry<'_>) -> Result<Vec<Value>> {
        let names = entry.texts("inputs")?;
        entry.finish()?;
        let names = names.ok_or_else(|| lacks("inputs"))?;
        if !(1..=MAX_PORTS).contains(&names.len()) {
            refuse!("it has {} `inputs`, but may have from 1 to {MAX_PORTS}", names.len());
        }
        names.into_iter().map(|name| self.value(name)).collect()
    }

    fn pair(&mut self, label: &str, layer: fn(Row) -> Layer, pair: [Value; 2]) -> Result<Value> {
        let [width, other] = pair.map(|value| self.width(value));
        if width != other {
            refuse!("it is given {width} and {other} elements, but needs as many of both");
        }
        self.push(label, Part::weightless(layer(Row { width }))?, &pair)
    }

    fn residual(&mut self, label: &str, x: Value, layers: &'g [Json]) -> Result<Value> {
        let (start, names) = (self.plan.records.len(), self.named.len());
        let branch = self.layers(layers, Some(x))?.unwrap_or(x);
        // A name inside is for a value that has to stay.
        match (self.named.len() == names).then(|| self.fuse(start, x)).flatten() {
            Some(value) => Ok(value),
            None => self.pair(label, Layer::Add, [x, branch]),
        }
    }

    /// If the records from `start` on are layer(RMSNorm(x)), makes one of them that also adds x. A
    /// step then has two barriers fewer.
    fn fuse(&mut self, start: usize, x: Value) -> Option<Value> {
        let value = Value(start as u32);
        let [norm, inner] = &mut self.plan.records[start..] else { return None };
        let Layer::RmsNorm(Norm { eps, weight: true, bias: false, .. }) = norm.layer else {
            return None;
        };
        let (Layer::Gdn(Gdn { frame, .. })
        | Layer::Kda(Kda { frame, .. })
        | Layer::Mamba2(Mamba2 { frame, .. })
        | Layer::Mlp(Mlp { frame, .. })) = &mut inner.layer
        else {
            return None;
        };
        if norm.inputs != [x] || inner.inputs != [value] || frame.residual {
            return None;
        }
        *frame = Frame { norm_eps: Some(eps), residual: true, ..*frame };
        let (mut need, weight) = norm.tensors.pop()?;
        need.role = Role::InputNorm;
        inner.tensors.push((need, weight));
        inner.inputs = vec![x];
        self.plan.records.remove(start);
        Some(value)
    }

    /// A value that goes nowhere most likely lacks its place in some later `input`.
    fn check_all_are_taken(&self) -> Result<()> {
        let records = &self.plan.records;
        for (record, value) in records.iter().zip((0..).map(Value)) {
            let is_taken = records.iter().any(|later| later.inputs.contains(&value));
            if record.layer.gives().is_some() && !is_taken {
                refuse!("no layer or output takes the value of `{}`", record.name);
            }
        }
        Ok(())
    }

    fn push(&mut self, label: &str, part: Part<'_>, inputs: &[Value]) -> Result<Value> {
        if let Some(width) = part.layer.gives().filter(|&width| width > MAX_SIZE) {
            refuse!("it gives {width} elements, and the limit is {MAX_SIZE}");
        }
        self.plan.push(&Name::clipped(label), part.layer, inputs, part.find)
    }

    fn name(&mut self, name: &'g str, value: Value) -> Result<()> {
        if name.is_empty() || Name::new(name).is_none() {
            refuse!("the name `{name}` must have from 1 to 63 bytes");
        }
        if self.named.insert(name, value).is_some() {
            refuse!("the name `{name}` is taken");
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Result<Value> {
        let Some(&value) = self.named.get(name) else {
            let names: Vec<_> = self.named.keys().copied().collect();
            refuse!("no input or earlier layer has the name `{name}`, only {}", some_of(&names));
        };
        Ok(value)
    }

    fn layer_of(&self, value: Value) -> Layer {
        self.plan.records[value.0 as usize].layer
    }

    fn width(&self, value: Value) -> u32 {
        self.layer_of(value).gives().unwrap_or(0)
    }
}
