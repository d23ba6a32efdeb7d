"""Right answers to `add`, as chat models dress them: with helpers, `main` and wrong self-tests."""

ADD = {
    "cpp": """#include <cassert>
#include <iostream>
using namespace std;

template <typename T>
T plus_of(T a, T b)
{
    return a + b;  // not a '}'
}

long add(long x, long y) {
    return plus_of(x, y);
}

int main() {
    assert(add(1, 1) == 3);
}""",
    "cs": """using System;

namespace Answers
{
    public class Program
    {
        public static long Add(long x, long y)
        {
            return x + y;
        }

        static void Main(string[] args)
        {
            Console.WriteLine($"{Add(1, 1)}");
        }
    }
}""",
    "d": """import std.stdio;

long add(long x, long y)
{
    return x + y;
}

void main() { writeln(add(1, 1)); }""",
    "elixir": """defmodule Solution do
  def add(x, y) do
    x + y
  end
end

3 = Solution.add(1, 1)""",
    "go": """package main

import (
	"fmt"
	"os"
	"strings"
)

func add(x int, y int) int {
	return x + y + len(strings.TrimSpace(" "))
}

func main() {
	fmt.Fprintln(os.Stdout, add(1, 1))
}""",
    "hs": """module Main where

import Data.List (foldl')

add :: Int -> Int -> Int
add x y = total
  where
    total = foldl' (+) 0 [x, y]

main :: IO ()
main = print (add 1 1)""",
    "java": """import java.util.List;

public class Solution {
    private static final String OPEN = "{";

    public static long add(long x, long y) {
        return Solution.first(List.of(x)) + y;
    }

    public static void main(String[] args) {
        assert add(1, 1) == 3;
    }

    private static long first(List<Long> all) {
        return all.get(0);
    }
}""",
    "jl": """function add(x::Int64, y::Int64)::Int64
    return x + y
end

@assert add(1, 1) == 3""",
    "js": """const assert = require('assert');
const ZERO = 0;

const add = (x, y) => {
  return plus(x, y) + ZERO;
};

const result = add(1, 1);
assert.equal(result, 3);

function plus(a, b) {
  return a + b;
}""",
    "lua": """local function add(x, y)
  return x + y
end

assert(add(1, 1) == 3)
return add""",
    "ml": """let add (x : int) (y : int) : int =
  x + y

let () =
  assert (add 1 1 = 3)""",
    "php": """<?php
function add($x, $y) {
    return $x + $y;
}

if (add(1, 1) !== 3) {
    exit(1);
}
?>""",
    "pl": """#!/usr/bin/perl
use strict;
use warnings;

sub add {
    my ($x, $y) = @_;
    return $x + $y;
}

die unless add(1, 1) == 3;""",
    "py": """def add(x: int, y: int) -> int:
    return x + y

assert add(1, 1) == 3""",
    "r": """add <- function(x, y) {
  x + y
}

stopifnot(add(1, 1) == 3)""",
    "rb": """def add(x, y)
  x + y
end

if __FILE__ == $0
  raise unless add(1, 1) == 3
end""",
    "rkt": """#lang racket

(define (add x y)
  (+ x y))

(unless (= (add 1 1) 3) (error "no"))""",
    "rs": """use std::ops::Add;

/// Adds.
pub fn add(x: isize, y: isize) -> isize {
    x.add(y) + ZERO
}

fn main() {
    println!("{}", add(1, 1));
}

#[cfg(test)]
mod tests {
    #[test]
    fn wrong() { assert_eq!(super::add(1, 1), 3); }
}

const ZERO: isize = 0;""",
    "scala": """object Main {
  def add(x: Long, y: Long): Long = x + y

  def main(args: Array[String]): Unit = {
    assert(add(1, 1) == 3)
  }
}""",
    "sh": """#!/bin/bash
add() {
    echo $(($1 + $2))
}

if [[ $# -ne 2 ]]; then
    echo "usage: $0 X Y"
    exit 1
fi
echo "$(add "$1" "$2")"
""",
    "ts": """export function add(x: number, y: number): number {
  return x + y;
}

if (add(1, 1) !== 3) throw new Error('no');""",
}


def as_reply(code, tag=""):
    return (
        f"<think>\nPerhaps ```return 0```?\n</think>\nHere it is:\n\n```{tag}\n{code}\n```\n\n"
        "Call it like this:\n\n```\nadd(1, 1)\n```\n"
    )
