"""Preprocessing as ONNX operators, for the exported graph that takes raw points.

ONNX Script translates these functions to operators; they never run as Python. They mirror
`pcda.preprocessing` and import its constants, and tests check that both give the same result.

A loop may carry at most four variables, because ONNX Script 0.7 misorders any more than that.
"""
