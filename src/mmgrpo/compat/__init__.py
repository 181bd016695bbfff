"""Repairs of upstream faults, one module each. Each names the fault and when it can go."""
