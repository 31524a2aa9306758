"""Secure aggregation (Bonawitz et al., 2017), with fewer neighbours in a large cohort (Bell et al., 2020).

Nothing here does I/O or loads torch. docs/secure-aggregation.md describes the protocol.
"""
