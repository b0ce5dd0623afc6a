//! A pole on a cart, and a wind that buffets it. It has the same bits on every processor.

/// The time of one step.
pub const PERIOD_US: u64 = 10_000;

const PERIOD_S: f32 = PERIOD_US as f32 / 1e6;
const GRAVITY: f32 = 9.8;
const POLE_KG: f32 = 0.1;
const TOTAL_KG: f32 = 1.0 + POLE_KG;
const HALF_LENGTH_M: f32 = 0.5;
const MAX_GUST_N: f32 = 5.0;
const HALF_TRACK_M: f32 = 2.4;
const MAX_ANGLE: f32 = 0.2;

/// The simulation, in metres, radians and seconds.
#[derive(Clone, Debug)]
pub struct Plant {
    position: f32,
    velocity: f32,
    angle: f32,
    spin: f32,
    /// Of a xorshift generator.
    wind: u32,
}

impl Plant {
    /// At rest, off centre and leaning.
    pub const fn new() -> Self {
        Self { position: 0.3, velocity: 0.0, angle: 0.05, spin: 0.0, wind: 0x9e37_79b9 }
    }

    /// What the sensors give: the cart's position and the pole's angle.
    pub const fn positions(&self) -> [f32; 2] {
        [self.position, self.angle]
    }

    /// Whether the pole leans too far, or the cart has left its track.
    pub fn has_fallen(&self) -> bool {
        self.angle.abs() > MAX_ANGLE || self.position.abs() > HALF_TRACK_M
    }

    /// One period, with this force on the cart.
    pub fn advance(&mut self, force_n: f32) {
        let (sin, cos) = libm::sincosf(self.angle);
        let swing_n = POLE_KG * HALF_LENGTH_M * self.spin * self.spin * sin;
        let push = (force_n + self.gust_n() + swing_n) / TOTAL_KG;
        let turn = (GRAVITY * sin - cos * push)
            / (HALF_LENGTH_M * (4.0 / 3.0 - POLE_KG * cos * cos / TOTAL_KG));
        self.velocity += PERIOD_S * (push - POLE_KG * HALF_LENGTH_M * turn * cos / TOTAL_KG);
        self.spin += PERIOD_S * turn;
        self.position += PERIOD_S * self.velocity;
        self.angle += PERIOD_S * self.spin;
    }

    fn gust_n(&mut self) -> f32 {
        self.wind ^= self.wind << 13;
        self.wind ^= self.wind >> 17;
        self.wind ^= self.wind << 5;
        MAX_GUST_N * (self.wind as i32 as f32 / i32::MAX as f32)
    }
}

impl Default for Plant {
    fn default() -> Self {
        Self::new()
    }
}
