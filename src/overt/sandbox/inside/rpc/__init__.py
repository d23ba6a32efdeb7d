"""Carries calls and values between the tests' process and the candidate's."""
