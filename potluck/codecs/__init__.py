"""Compression of model differences.

Every decoder gives the same bits on every machine: it builds whole numbers exactly, and then
multiplies once by a float32 scale. Encoders are free to differ.
"""
