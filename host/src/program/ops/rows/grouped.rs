//! What the norms and softmax have in common: their operands, and the two ops of a wide group.

use deltastep_gpu::ops::Settings;
use deltastep_gpu::ops::rows::{self as kernel, Grouped, Groups, Role};

use crate::program::draft::Draft;
use crate::{Buffer, Builder, Vector};

/// Which op it is.
#[derive(Clone, Copy)]
pub(super) enum Formula {
    RmsNorm(kernel::RmsNorm),
    LayerNorm(kernel::LayerNorm),
    Softmax,
    #[cfg(feature = "grad")]
    RmsNormBackward(kernel::RmsNormBackward),
    #[cfg(feature = "grad")]
    HeadsBackward(kernel::RmsNormBackward),
}

impl Formula {
    const fn over(self, groups: Groups) -> Settings {
        match self {
            Self::RmsNorm(formula) => Settings::RmsNorm(Grouped { groups, formula }),
            Self::LayerNorm(formula) => Settings::LayerNorm(Grouped { groups, formula }),
            Self::Softmax => Settings::Softmax(Grouped { groups, formula: kernel::Softmax([]) }),
            #[cfg(feature = "grad")]
            Self::RmsNormBackward(formula) => {
                Settings::RmsNormBackward(Grouped { groups, formula })
            }
            #[cfg(feature = "grad")]
            Self::HeadsBackward(formula) => {
                Settings::HeadsBackward(kernel::HeadsBackward { groups, formula })
            }
        }
    }
}

/// The operands, in the kernel's order.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub x: Buffer,
    /// Elements in a group, and what the caller calls that number.
    pub group: usize,
    pub group_name: &'static str,
    pub z: Option<Buffer>,
    /// As wide as a group, or as the row.
    pub weight: Option<Vector>,
    pub own_input: (&'static str, Option<Buffer>),
    pub output: (&'static str, Buffer),
    /// Each with the width that it must have.
    pub own_outputs: [(&'static str, Option<Buffer>, usize); 2],
}

impl Operands {
    /// The whole row as one group, and nothing optional.
    pub const fn new(x: Buffer, output: Buffer) -> Self {
        Self {
            x,
            group: x.width(),
            group_name: "the row's width",
            z: None,
            weight: None,
            own_input: ("", None),
            output: ("output", output),
            own_outputs: [("", None, 0); 2],
        }
    }

    /// Groups in a row. Until it is checked, a group may be empty.
    pub const fn groups(&self) -> usize {
        if let Some(groups) = self.x.width().checked_div(self.group) { groups } else { 0 }
    }

    /// Whether all groups use the same weights.
    pub const fn shares_weight(&self) -> bool {
        matches!(self.weight, Some(weight) if weight.width() == self.group)
    }

    const fn name_inputs(&self, op: &mut Draft) {
        let width = self.x.width();
        op.reads("x", self.x, width);
        op.in_place();
        op.range(self.group_name, self.group, 1, Groups::MAX_LEN as usize);
        op.require(width.is_multiple_of(self.group), "the row's width", "a whole number of groups");
        op.may_read("z", self.z, width);
        op.in_place();
        op.may_use("weight", self.weight, if self.shares_weight() { self.group } else { width });
        op.may_read(self.own_input.0, self.own_input.1, width);
        op.in_place();
    }

    const fn name_outputs(&self, op: &mut Draft) {
        op.writes(self.output.0, self.output.1, self.x.width());
        let mut rest = self.own_outputs.as_slice();
        while let [(name, buffer, width), later @ ..] = rest {
            if let Some(buffer) = buffer {
                op.writes(name, *buffer, *width)
            } else {
                op.skips()
            }
            rest = later;
        }
    }
}

impl Builder<'_> {
    pub(super) const fn grouped(&mut self, name: &'static str, formula: Formula, its: Operands) {
        its.name_inputs(&mut self.begin(name));
        if self.has_failed() {
            return;
        }
        let mut groups = Groups::new(its.groups() as u32, its.group as u32);
        let (mut summaries, width) = (None, groups.scratch_width() as usize);
        if matches!(groups.role, Role::Survey) {
            let scratch = self.own_scratch(name, width);
            let mut op = self.begin(name);
            its.name_inputs(&mut op);
            op.writes("summaries", scratch, width);
            op.end(formula.over(groups));
            (groups.role, summaries) = (Role::Finish, Some(scratch));
        }
        let mut op = self.begin(name);
        its.name_inputs(&mut op);
        op.may_read("summaries", summaries, width);
        its.name_outputs(&mut op);
        op.end(formula.over(groups));
    }
}
