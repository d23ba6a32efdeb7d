"""EvalPlus's HumanEval+ and MBPP+."""
