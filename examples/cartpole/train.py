"""Trains the cart-pole's policy on a CPU, in a few minutes. Needs `torch` and `safetensors`.

    python train.py
    deltastep pack policy -o cartpole.dstep --check policy/rollout.safetensors --label cart-pole

The teacher is a linear controller that sees positions and velocities. The policy sees positions
alone, and learns to give the teacher's force in the states that its own forces lead to.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

FOLDER = Path(__file__).resolve().parent / "policy"

# As in src/plant.rs, in SI units.
PERIOD, GRAVITY, CART_MASS, POLE_MASS, HALF_LENGTH = 0.01, 9.8, 1.0, 0.1, 0.5

# As in policy/policy.json.
WIDTH, HEADS, HEAD_DIM, TAPS = 32, 2, 16, 4
SPREAD, FORCE_SCALE, MAX_FORCE = (0.5, 0.05), 10.0, 20.0

CARTS, WINDOW_STEPS, ROUNDS = 128, 16, 6000

# S as [carts, heads, K, V], and the convolution's last inputs as [carts, channels, taps - 1].
Memory = tuple[Tensor, Tensor]


def advance(state: Tensor, force: Tensor) -> Tensor:
    """One period. A state is the cart's position and velocity, and the pole's."""
    position, velocity, angle, spin = state.unbind(-1)
    sin, cos, mass = angle.sin(), angle.cos(), CART_MASS + POLE_MASS
    push = (force + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
    turn = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass))
    velocity = velocity + PERIOD * (push - POLE_MASS * HALF_LENGTH * turn * cos / mass)
    spin = spin + PERIOD * turn
    return torch.stack([position + PERIOD * velocity, velocity, angle + PERIOD * spin, spin], -1)


def teacher_gains() -> Tensor:
    """Those of the linear-quadratic regulator about the upright pole."""
    a, b = torch.autograd.functional.jacobian(advance, (torch.zeros(4), torch.zeros(())))
    weights = torch.diag(torch.tensor([1.0, 0.3, 10.0, 0.3]))
    cost, gains = weights, torch.zeros(4)
    for _ in range(3000):
        gains = b @ cost @ a / (0.1 + b @ cost @ b)
        cost = weights + a.T @ cost @ (a - b.outer(gains))
    return -gains


class DeltaAttention(nn.Module):
    """FLA's `KimiDeltaAttention`, with its names, one token at a time and without a GPU."""

    def __init__(self) -> None:
        super().__init__()
        inner = HEADS * HEAD_DIM
        for part in "qkv":
            self.add_module(f"{part}_proj", nn.Linear(WIDTH, inner, bias=False))
            convolution = nn.Conv1d(inner, inner, TAPS, groups=inner, bias=False)
            self.add_module(f"{part}_conv1d", convolution)
        self.f_proj = nn.Sequential(
            nn.Linear(WIDTH, HEAD_DIM, bias=False), nn.Linear(HEAD_DIM, inner, bias=False)
        )
        self.g_proj = nn.Sequential(
            nn.Linear(WIDTH, HEAD_DIM, bias=False), nn.Linear(HEAD_DIM, inner)
        )
        self.b_proj = nn.Linear(WIDTH, HEADS, bias=False)
        self.A_log = nn.Parameter(torch.zeros(HEADS))
        self.dt_bias = nn.Parameter(torch.linspace(-2, 1, inner))
        self.o_norm = nn.RMSNorm(HEAD_DIM, eps=1e-5)
        self.o_proj = nn.Linear(inner, WIDTH, bias=False)

    def forward(self, x: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        state, window = memory
        heads = (len(x), -1, HEAD_DIM)
        raw = torch.cat([self.get_submodule(f"{part}_proj")(x) for part in "qkv"], -1)
        taps = torch.cat([self.get_parameter(f"{part}_conv1d.weight")[:, 0] for part in "qkv"])
        window = torch.cat([window, raw[..., None]], -1)
        q, k, v = functional.silu((window * taps).sum(-1)).view(heads).chunk(3, 1)
        q, k = (it * (it.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for it in (q, k))
        rate = functional.softplus(self.f_proj(x) + self.dt_bias).view(heads)
        state = state * (-self.A_log.exp()[:, None] * rate).exp()[..., None]
        update = self.b_proj(x).sigmoid()[..., None] * (v - (k[..., None] * state).sum(-2))
        state = state + k[..., None] * update[..., None, :]
        out = self.o_norm((q[..., None] * state).sum(-2) * HEAD_DIM**-0.5)
        gated = out.flatten(1) * self.g_proj(x).sigmoid()
        return self.o_proj(gated), (state, window[..., 1:])


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Linear(2, WIDTH)
        self.memory = DeltaAttention()
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.actor = nn.Linear(WIDTH, 1)

    def forward(self, positions: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        x = self.encoder(positions / torch.tensor(SPREAD))
        recalled, memory = self.memory(x, memory)
        force = FORCE_SCALE * self.actor(functional.silu(self.hidden(x + recalled)))
        return force.clamp(-MAX_FORCE, MAX_FORCE), memory


def fresh(carts: int) -> tuple[Tensor, Memory]:
    """Random starts, of which the policy remembers nothing."""
    state = (2 * torch.rand(carts, 4) - 1) * torch.tensor([0.5, 0.3, 0.08, 0.3])
    window = torch.zeros(carts, 3 * HEADS * HEAD_DIM, TAPS - 1)
    return state, (torch.zeros(carts, HEADS, HEAD_DIM, HEAD_DIM), window)


def train(policy: Policy) -> None:
    optimiser = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=ROUNDS)
    gains, (state, memory) = teacher_gains(), fresh(CARTS)
    for number in range(ROUNDS):
        # The teacher drives at first, and has handed over by half-time.
        own_share, errors = min(1.0, 2 * number / ROUNDS), []
        for _ in range(WINDOW_STEPS):
            force, memory = policy(state[:, ::2], memory)
            wanted = (state @ gains).clamp(-MAX_FORCE, MAX_FORCE)
            errors.append(functional.smooth_l1_loss(force[:, 0], wanted))
            applied = wanted.lerp(force[:, 0].detach(), own_share)
            state = advance(state, applied + 4 * torch.randn(CARTS))
        loss = torch.stack(errors).mean()
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.step()
        schedule.step()

        ends = (state[:, 0].abs() > 2.4) | (state[:, 2].abs() > 0.2) | (torch.rand(CARTS) < 0.03)
        memory = (memory[0].detach(), memory[1].detach())
        state[ends], (memory[0][ends], memory[1][ends]) = fresh(int(ends.sum()))
        if number % 500 == 0:
            print(f"round {number}: loss {loss.item():.3f}", flush=True)


@torch.no_grad()
def rollout(policy: Policy, steps: int) -> dict[str, Tensor]:
    (state, memory), positions, forces = fresh(2), [], []
    for _ in range(steps):
        force, memory = policy(state[:, ::2], memory)
        positions.append(state[:, ::2])
        forces.append(force)
        state = advance(state, force[:, 0])
    return {"positions": torch.stack(positions, 1), "force": torch.stack(forces, 1)}


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    policy = Policy()
    train(policy)
    save_file(policy.state_dict(), FOLDER / "model.safetensors")
    save_file(rollout(policy, 200), FOLDER / "rollout.safetensors")


if __name__ == "__main__":
    main()
