def preflight(plan):
    return []
