//! A step's way through the mailbox: by its own entry points, or by the program kernel if resident.

use deltastep_gpu::simt;

use super::{DeltaStep, NAMES, OUTPUT, prefill};
use crate::control::Stepper;
use crate::executor::{Executor, Places, Plan, Region, Request};
use crate::prefill::Piece;
use crate::state::Parts;
use crate::{Dtype, Error, PrefillMode, StateShape};

/// The types of a step's inputs and of its output, which are floats.
type Dtypes = [Dtype; 7];

pub(super) fn form_of(dtypes: Dtypes) -> u32 {
    dtypes.iter().rev().fold(0, |form, dtype| form << 2 | dtype.code())
}

fn dtypes_of(form: u32) -> Dtypes {
    core::array::from_fn(|i| Dtype::float_of(form >> (2 * i) & 3))
}

impl DeltaStep<'_> {
    /// For tensors with the types of `form`.
    pub(super) fn places(&self, sequences: usize, tokens: usize, form: u32) -> Places {
        let mut ports = NAMES.into_iter().zip(dtypes_of(form)).zip(self.shape.row_lens());
        let flat = |((name, dtype), len)| (name, dtype, tokens * len);
        let output = ports.next_back().into_iter().map(flat);
        Places::new(&self.executor.plan, sequences, ports.map(flat), output)
    }
}

impl<'a> Stepper<'a> for DeltaStep<'a> {
    const PLAIN_FORM: u32 = 0;

    fn core(&mut self) -> (&mut Executor<'a>, Parts<'_>) {
        (&mut self.executor, Parts::One(StateShape::step(self.shape)))
    }

    fn executor(&self) -> &Executor<'a> {
        &self.executor
    }

    fn lay_out(&self, form: u32) -> Option<(usize, Places)> {
        let (tokens, types) = match Piece::of(form) {
            Some(piece) => {
                self.pieces.as_ref()?.takes(piece).then_some((piece.tokens, piece.types))?
            }
            None => (1, form),
        };
        (form_of(dtypes_of(types)) == types).then(|| (tokens, self.places(1, tokens, types)))
    }

    fn mode_of_pieces(&self) -> PrefillMode {
        self.pieces.as_ref().map_or(PrefillMode::Exact, prefill::Kernels::mode)
    }

    fn start(
        &mut self,
        request: Request<'_>,
        fill: impl FnOnce(&mut [u8], &Places),
    ) -> Result<(), Error> {
        let piece = Piece::of(request.form);
        #[cfg(feature = "cuda")]
        if self.executor.is_resident()
            && piece.is_none()
            && self.resident_form != Some(request.form)
        {
            self.resident_form = None;
            super::resident::write_instruction(&mut self.executor, &self.step, &request.places)?;
            self.resident_form = Some(request.form);
        }
        let Self { executor, shape, step, kernels, pieces, .. } = self;
        let (plan, lens) = (executor.plan, shape.row_lens());
        executor.submit(Parts::One(StateShape::step(*shape)), request, fill, |launcher, places| {
            let (at, mut views) = (launcher.addresses, [simt::Tensor::EMPTY; 7]);
            let places = places.inputs().iter().take(OUTPUT).chain(places.outputs());
            for ((view, place), len) in views.iter_mut().zip(places).zip(lens) {
                let (bytes, dtype) = (place.region.span(at.mailbox), place.dtype.for_kernel());
                *view = simt::Tensor { bytes, row_stride: len as u32, dtype };
            }
            let operands = operands(views, &plan, at.memory);
            #[allow(unsafe_code)]
            // SAFETY: all views are of the plan's pieces.
            unsafe {
                if let (Some(pieces), Some(piece)) = (pieces, piece) {
                    return pieces.launch(launcher, piece.mode, prefill::ops(*step, &operands));
                }
                #[cfg(feature = "cuda")]
                if let Some(function) = launcher.resident() {
                    return super::resident::launch(launcher, &function, &plan, step, &operands);
                }
                kernels.launch(launcher, step, &operands)
            }
        })
    }

    #[cfg(feature = "cuda")]
    fn resident_kernel(
        &mut self,
        gpu: &crate::cuda::Gpu,
    ) -> Result<crate::executor::Function, Error> {
        super::resident::load(gpu, &self.step)
    }
}

/// The tensors of a step, and then its weights and state in the device memory at `memory`.
pub(super) fn operands(tensors: [simt::Tensor; 7], plan: &Plan, memory: u64) -> [simt::Tensor; 9] {
    let [q, k, v, g, beta, z, output] = tensors;
    let floats = |region: Region, row_stride| simt::Tensor {
        bytes: region.span(memory),
        row_stride,
        dtype: simt::Dtype::F32,
    };
    let banks = floats(plan.banks, (plan.bank_bytes / 4) as u32);
    [q, k, v, g, beta, z, output, floats(plan.weights, 0), banks]
}
