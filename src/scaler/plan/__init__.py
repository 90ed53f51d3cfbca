"""Turns configs into validated, frozen trials, before anything starts."""

from scaler.plan.grid import Plan, plan_sweep

__all__ = ["Plan", "plan_sweep"]
