"""The ways in which a value may differ after it has crossed between the two processes."""

from typing import Literal, TypeAlias, get_args

Remark: TypeAlias = Literal["lost", "stand-in", "object", "same again", "copy", "function"]
"""
lost        Something was done with a value that cannot be done across processes.
stand-in    A value arrived as another type, or as a proxy that lacks a library's class.
object      An instance of one of the code's classes arrived as a proxy.
same again  A container that crossed twice arrived as two copies.
copy        A container arrived as a copy, and the code keeps the original.
function    A function of the tests arrived as a proxy, or an exception class as a stub.
"""
KINDS: tuple[Remark, ...] = get_args(Remark)
