description: LiveCodeBench's self-repair, whose feedback may show a private test
protocol: livecodebench

chat: true
turns: 2
feedback: livecodebench
