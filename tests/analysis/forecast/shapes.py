"""Synthetic memory histories, as shares of the limit by the second, for a horizon of 60 s.

Each shape draws its own pace and size from a seed. One that reaches 1 is a kill.
"""

import math
import random

from kvdoctor.analysis.forecast.replay import replay
from kvdoctor.model.usage import HistoryRow

HORIZON = 60
LIMIT = 2**30
SURVIVES_FOR = 400


def steady(draw):
    life = draw.uniform(100, 300)
    return lambda t: 0.02 + t / life


def very_noisy(draw):
    base = steady(draw)
    return lambda t: base(t) + draw.gauss(0, 0.015)


def accelerating(draw):
    life, power = draw.uniform(130, 250), draw.uniform(1.5, 2.5)
    return lambda t: 0.05 + 0.95 * (t / life) ** power


def slowing_too_late(draw):
    ceiling, pace = draw.uniform(1.3, 1.8), draw.uniform(120, 200)
    return lambda t: ceiling * (1 - math.exp(-t / pace))


def stop_and_go(draw):
    busy, idle, rate = draw.uniform(15, 35), draw.uniform(10, 30), draw.uniform(0.006, 0.01)
    return lambda t: 0.02 + rate * (t // (busy + idle) * busy + min(busy, t % (busy + idle)))


def bursty(draw):
    bursts, start = [], 0
    while start < 2000:
        start += draw.uniform(7, 21)
        bursts.append((start, draw.uniform(0.05, 0.12)))
    return lambda t: 0.01 + sum(size * min(1, (t - start) / 3) for start, size in bursts if t > start)


def rising_sawtooth(draw):
    period, height, rate = draw.uniform(10, 30), draw.uniform(0.1, 0.35), draw.uniform(0.002, 0.004)
    return lambda t: 0.15 + rate * t + height * (t % period) / period


def ramp_then_leak(draw):
    ramp, level, life = draw.uniform(10, 28), draw.uniform(0.4, 0.75), draw.uniform(100, 200)
    return lambda t: level * min(1, t / ramp) + (1 - level) * max(0, t - ramp) / life


def late_leak(draw):
    onset, level, life = draw.uniform(60, 200), draw.uniform(0.2, 0.6), draw.uniform(75, 150)
    return lambda t: level + (1 - level) * max(0, t - onset) / life


def leak_with_a_step(draw):
    rate, at = draw.uniform(0.003, 0.005), draw.uniform(30, 90)
    return lambda t: 0.05 + rate * t + 0.25 * (t > at)


def leak_after_a_spike(draw):
    life = draw.uniform(130, 200)
    return lambda t: 0.9 if 5 < t < 15 else 0.3 + 0.7 * t / life


def leak_after_a_restart(draw):
    first, life = draw.uniform(60, 100), draw.uniform(130, 200)
    return lambda t: 0.02 + (t if t < first else t - first) / life


def ramp_then_flat(draw):
    ramp, level = draw.uniform(5, 32), draw.uniform(0.6, 0.92)
    return lambda t: level * min(1, t / ramp)


def ramp_in_mid_life(draw):
    at, ramp, level = draw.uniform(50, 200), draw.uniform(1, 30), draw.uniform(0.7, 0.92)
    return lambda t: 0.3 + (level - 0.3) * min(1, max(0, t - at) / ramp)


def two_steps(draw):
    first, between = draw.uniform(20, 100), draw.uniform(10, 80)
    return lambda t: 0.25 + 0.3 * (t > first) + 0.3 * (t > first + between)


def flat_sawtooth(draw):
    floor, rate = draw.uniform(0.3, 0.5), draw.uniform(0.007, 0.011)
    teeth = [second for _ in range(40) for second in range(draw.randint(20, 35))]
    return lambda t: floor + rate * teeth[int(t)]


def asymptote(draw):
    ceiling, pace = draw.uniform(0.7, 0.92), draw.uniform(20, 60)
    return lambda t: ceiling * (1 - math.exp(-t / pace))


def plateau_at_the_brink(draw):
    level = draw.uniform(0.95, 0.975)
    return lambda t: level


def noisy_plateau(draw):
    level = draw.uniform(0.6, 0.85)
    return lambda t: level + draw.gauss(0, 0.025)


def slow_wave(draw):
    period, phase = draw.uniform(20, 80), draw.uniform(0, 2 * math.pi)
    return lambda t: 0.7 + 0.15 * math.sin(phase + 2 * math.pi * t / period)


def restarts(draw):
    ramp, life = draw.uniform(10, 28), draw.uniform(60, 150)
    return lambda t: 0.85 * min(1, t % life / ramp)


KILLS = (
    *(steady, very_noisy, accelerating, slowing_too_late, stop_and_go, bursty, rising_sawtooth, ramp_then_leak),
    *(late_leak, leak_with_a_step, leak_after_a_spike, leak_after_a_restart),
)
SURVIVORS = (
    *(ramp_then_flat, ramp_in_mid_life, two_steps, flat_sawtooth, asymptote, plateau_at_the_brink, noisy_plateau),
    *(slow_wave, restarts),
)


def sample(shape, seed, irregular=False):
    """Readings with a little noise, once a second or at uneven times with gaps, until the kill."""
    draw = random.Random(f"{shape.__name__} {seed}")
    level, rows, time = shape(draw), [], 0.0
    while True:
        time += draw.choices((0.3, 1, 3, 10), (5, 10, 5, 0.3))[0] if irregular else 1
        used = max(0, level(time) + draw.uniform(-0.005, 0.005))
        if used >= 1 or (shape in SURVIVORS and time > SURVIVES_FOR):
            return rows, time
        rows.append(HistoryRow(time, used * LIMIT, LIMIT))


def alarms(rows, horizon=HORIZON, cap=None):
    return [verdict.alarm for verdict in replay(rows, horizon, cap)]


def lead(rows, killed_at, cap=None):
    """From the start of the last unbroken alarm, so that flapping costs lead."""
    start, verdicts = len(rows), alarms(rows, cap=cap)
    while start and verdicts[start - 1]:
        start -= 1
    return killed_at - rows[start].time if start < len(rows) else 0
