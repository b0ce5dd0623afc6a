//! Tensors: what they are for, their shapes, and how their rows are stored.

use core::fmt;
use core::ops::Range;

use crate::settings::words;
use crate::{MAX_SIZE, Problem, Word};

/// Every tensor starts at a multiple of this.
pub(crate) const ALIGN: u64 = 64;

words! {
    /// A type of floating-point number, stored little-endian.
    enum Float as "type" {
        F32 = "f32",
        Bf16 = "bf16",
        F16 = "f16",
    }

    /// What a tensor is to its layer. Each layer's settings say what its roles mean.
    enum Role as "role" {
        Data = "data",
        Weight = "weight",
        Bias = "bias",
        Offset = "offset",
        Scale = "scale",
        InputNorm = "input_norm",
        In = "in",
        InBias = "in_bias",
        Out = "out",
        OutBias = "out_bias",
        OutNorm = "out_norm",
        Qkv = "qkv",
        Q = "q",
        K = "k",
        V = "v",
        Z = "z",
        A = "a",
        B = "b",
        D = "d",
        Fa = "f_a",
        Fb = "f_b",
        Ga = "g_a",
        Gb = "g_b",
        GateBias = "gate_bias",
        Conv = "conv",
        ConvBias = "conv_bias",
        ALog = "a_log",
        DtBias = "dt_bias",
        QBias = "q_bias",
        KBias = "k_bias",
        VBias = "v_bias",
        QNorm = "q_norm",
        KNorm = "k_norm",
        QDown = "q_down",
        QDownBias = "q_down_bias",
        KvDown = "kv_down",
        KvDownBias = "kv_down_bias",
        KvNorm = "kv_norm",
        KeyUp = "key_up",
        ValueUp = "value_up",
        Gate = "gate",
        Up = "up",
        Down = "down",
        UpBias = "up_bias",
        DownBias = "down_bias",
        Router = "router",
        ScoreBias = "score_bias",
        SharedGate = "shared_gate",
        SharedUp = "shared_up",
        SharedDown = "shared_down",
        SharedScale = "shared_scale",
    }
}

impl Float {
    /// The size of one.
    pub const fn bytes(self) -> u64 {
        if matches!(self, Self::F32) { 4 } else { 2 }
    }
}

/// `[stack, rows, columns]`. A vector is one row. A stack has a matrix for each expert or head.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The matrices.
    pub stack: u32,
    /// The rows of each: a map's outputs.
    pub rows: u32,
    /// The elements of each row: a map's inputs.
    pub columns: u32,
}

impl Shape {
    /// The rows of the whole stack.
    pub const fn all_rows(self) -> u64 {
        self.stack as u64 * self.rows as u64
    }

    /// All elements.
    pub const fn elements(self) -> u64 {
        self.all_rows().saturating_mul(self.columns as u64)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { stack: 1, rows: 1, columns } => write!(f, "[{columns}]"),
            Self { stack: 1, rows, columns } => write!(f, "[{rows}, {columns}]"),
            Self { stack, rows, columns } => write!(f, "[{stack}, {rows}, {columns}]"),
        }
    }
}

/// How a tensor's rows are stored. They follow each other without a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Plain bytes.
    Bytes,
    /// Floats.
    Float(Float),
    /// scale·code + bias. A row is its rows of MLX's three arrays, one after the other: the codes as a
    /// little-endian stream of bits, a scale for each group, and a bias for each group.
    Affine {
        /// Of a code: 2, 3, 4, 5, 6 or 8.
        bits: u8,
        /// The neighbours that share a scale and a bias: 32, 64 or 128. It divides the columns.
        group: u8,
        /// Of the scales and biases: bf16 or f16.
        float: Float,
    },
}

impl Layout {
    /// The sizes of a row's values or codes, of its scales and of its biases.
    pub fn row_parts_bytes(self, columns: u32) -> [u64; 3] {
        let columns = u64::from(columns);
        match self {
            Self::Bytes => [columns, 0, 0],
            Self::Float(float) => [columns * float.bytes(), 0, 0],
            Self::Affine { bits, group, float } => {
                let floats = columns / u64::from(group).max(1) * float.bytes();
                [columns * u64::from(bits) / 8, floats, floats]
            }
        }
    }

    /// The size of a row.
    pub fn row_bytes(self, columns: u32) -> u64 {
        self.row_parts_bytes(columns).iter().sum()
    }

    /// Its name in the file.
    pub fn name(self) -> Word {
        let mut name = heapless::String::<31>::new();
        // The longest name has 20 bytes.
        let _ = fmt::write(&mut name, format_args!("{self}"));
        Word::clipped(&name)
    }

    /// What a name stands for.
    pub fn named(name: &str) -> Result<Self, Problem> {
        let affine = || {
            let mut parts = name.strip_prefix("affine-")?.split('-');
            let (bits, group) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self::Affine { bits, group, float: Float::named(parts.next()?).ok()? })
        };
        let layout =
            Float::named(name).ok().map(Self::Float).or_else(affine).unwrap_or(Self::Bytes);
        let is_known = layout.is_defined() && *layout.name() == *name;
        if is_known { Ok(layout) } else { Err(Problem::unknown("layout", name)) }
    }

    fn is_defined(self) -> bool {
        let Self::Affine { bits, group, float } = self else { return true };
        matches!((bits, group), (2..=6 | 8, 32 | 64 | 128)) && float != Float::F32
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes => f.write_str("bytes"),
            Self::Float(float) => f.write_str(float.name()),
            Self::Affine { bits, group, float } => write!(f, "affine-{bits}-{group}-{float}"),
        }
    }
}

/// The layouts that a role allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// The weights of a linear map or an embedding: floats, or affine.
    Matrix,
    /// Any other weights: floats.
    Floats,
    /// An attachment: bytes.
    Bytes,
}

/// A tensor that a layer's settings call for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Need {
    /// What it is for.
    pub role: Role,
    /// The shape that it must have. A size beyond `u32` is `u32::MAX`, which no image accepts.
    pub shape: Shape,
    /// The layouts that it may have.
    pub class: Class,
}

impl Need {
    /// Checks that an image can hold it in this layout.
    pub fn check(self, layout: Layout) -> Result<(), Problem> {
        let Self { role, shape, class } = self;
        let sizes = 1..=u64::from(MAX_SIZE);
        if !sizes.contains(&shape.all_rows()) || !sizes.contains(&shape.columns.into()) {
            return Err(Problem::Size { role, shape });
        }
        let fits = match layout {
            Layout::Bytes => class == Class::Bytes,
            Layout::Float(_) => class != Class::Bytes,
            Layout::Affine { group, .. } => {
                class == Class::Matrix
                    && layout.is_defined()
                    && shape.columns.is_multiple_of(group.into())
            }
        };
        if fits { Ok(()) } else { Err(Problem::Layout { role, shape, layout }) }
    }
}

/// A tensor in an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// What it is for.
    pub role: Role,
    /// Its shape.
    pub shape: Shape,
    /// How its rows are stored.
    pub layout: Layout,
    /// Where it starts in the file.
    pub offset: u64,
    /// The CRC-32 of its bytes and their padding.
    pub checksum: u32,
}

impl Tensor {
    /// The size of a row.
    pub fn row_bytes(&self) -> u64 {
        self.layout.row_bytes(self.shape.columns)
    }

    /// Its size, without padding.
    pub fn bytes(&self) -> u64 {
        self.shape.all_rows() * self.row_bytes()
    }

    /// Its bytes in the file, with the padding behind them.
    pub fn extent(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.bytes().next_multiple_of(ALIGN))
    }
}
