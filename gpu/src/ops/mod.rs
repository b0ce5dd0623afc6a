//! The ops of a program. A new one takes a file here and a line in the list below.

pub mod attention;
mod embedding;
pub mod experts;
mod gating;
pub mod linear;
mod read;
pub mod recurrent;
mod registry;
pub mod rows;
pub mod sampling;
pub(crate) mod squares;
mod transfer;

pub use embedding::Embedding;
pub use gating::Gating;
pub use read::Read;
pub use registry::{Entry, Image, Solo, SoloParams};
pub use transfer::Transfer;

registry::ops! {
    // These run in the program kernel only. The step has a module of entry points of its own.
    inner {
        Transfer(Transfer),
        Step(crate::delta::Step),
        Read(Read),
    }

    // These run in the program kernel, and as the entry point that is named.
    forward {
        Linear(linear::Linear) = op_linear,

        // From tokens, and to them.
        Embedding(Embedding) = op_embedding,
        Survey(sampling::Survey) = op_sample_survey,
        Choice(sampling::Choice) = op_sample_choice,

        // Along rows.
        Elementwise(rows::Elementwise) = op_elementwise,
        RmsNorm(rows::Grouped<rows::RmsNorm>) = op_rms_norm,
        LayerNorm(rows::Grouped<rows::LayerNorm>) = op_layer_norm,
        Softmax(rows::Grouped<rows::Softmax>) = op_softmax,
        TopK(rows::TopK) = op_top_k,

        // With a state.
        Convolve(recurrent::Convolve) = op_convolve,
        DecayGate(recurrent::DecayGate) = op_decay_gate,
        DeltaUpdate(recurrent::DeltaUpdate) = op_delta_update,
        Mamba2(recurrent::Mamba2) = op_mamba2,
        Rho(recurrent::rho::Forward) = op_rho,
        Keep(recurrent::Keep) = op_keep,

        // Experts.
        Router(experts::Router) = op_router,
        Compact(experts::Compact) = op_compact,
        ExpertBias(experts::ExpertBias) = op_expert_bias,
        Activate(experts::Activate) = op_activate,
        Route(experts::Route) = op_route,

        // Attention.
        Rope(attention::Rope) = op_rope,
        Attention(attention::Attention) = op_attention,
        Merge(attention::Merge) = op_merge,
    }

    // These run only as the entry point that is named, in the image of the `grad` feature.
    backward {
        // Along rows.
        RmsNormBackward(rows::Grouped<rows::RmsNormBackward>) = op_rms_norm_backward,
        HeadsBackward(rows::HeadsBackward) = op_heads_backward,
        Sums(rows::Sums) = op_sums,

        // With a state.
        RhoScale(recurrent::rho::Scale) = op_rho_scale,
        RhoSweep(recurrent::rho::Sweep) = op_rho_sweep,
        RhoGather(recurrent::rho::Gather) = op_rho_gather,
    }

    // These run only as the entry point that is named, for one sequence, in the image of prefill.
    prefill {
        Round(linear::prefill::Round) = prefill_round,
        Product(linear::prefill::Product) = prefill_product,
        Ready(crate::delta::prefill::Ready) = prefill_ready,
        Scan(crate::delta::prefill::Scan) = prefill_scan,
        Finish(crate::delta::prefill::Finish) = prefill_finish,
        MergeMany(attention::MergeMany) = prefill_merge,
        Skip(sampling::Skip) = prefill_skip,
    }

    // Likewise, in the image of its fast mode.
    fast {
        Narrow(linear::fast::Narrow) = fast_narrow,
        Multiply(linear::fast::Multiply) = fast_multiply,
        Chunk(crate::delta::fast::Chunk) = fast_chunk,
        Sweep(crate::delta::fast::Sweep) = fast_sweep,
        Norm(crate::delta::fast::Norm) = fast_norm,
        Vectors(attention::fast::Vectors) = fast_vectors,
        Attend(attention::fast::Attend) = fast_attend,
        Gate(attention::fast::Gate) = fast_gate,
    }
}
