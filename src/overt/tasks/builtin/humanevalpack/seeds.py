"""Seeds HumanEvalPack's random tests, which in Go, JavaScript and Rust differ from run to run."""

import re

# For each language: the tests' source of randomness, what replaces it, and its definition.
_GENERATORS = {
    "go": (
        r"rand\.New\(rand\.NewSource\(time\.Now\(\)\.UnixNano\(\)\)\)|\brand(?=\.Int31n)",
        "overtRandom",
        # A prompt imports time for the tests, and Go refuses an import that is not used.
        "var overtRandom, _ = rand.New(rand.NewSource(42)), time.Now",
    ),
    "javascript": (
        r"Math\.random",
        "overtRandom",
        ";let overtState = 123456789; const overtRandom = () =>"
        " (overtState = overtState * 48271 % 2147483647) / 2147483647;",
    ),
    "rust": (
        r"\brand(?=::thread_rng|::random)",
        "crate::overt_rand",
        """mod overt_rand {
    use rand::{distributions::{Distribution, Standard}, rngs::StdRng, Rng, SeedableRng};
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static SEED: AtomicU64 = AtomicU64::new(42);
    pub fn thread_rng() -> StdRng { StdRng::seed_from_u64(SEED.fetch_add(1, Relaxed)) }
    pub fn random<T>() -> T where Standard: Distribution<T> { thread_rng().gen() }
}""",
    ),
}


def seeded(tests: str, language: str) -> str:
    """`tests` with their random generator replaced by one with a fixed seed."""
    if language not in _GENERATORS:
        return tests
    source, replacement, definition = _GENERATORS[language]
    changed, count = re.subn(source, replacement, tests)
    return f"\n{definition}\n{changed}" if count else tests
