# The settings of a config when the user gives no template. Both Tensile 6.4 and the current one know each name.
GlobalParameters:
  KernelTime: true
  NumWarmups: 20
  EnqueuesPerSync: 20
  # Buffers that outgrow the caches, as a model's weights do.
  RotatingBufferSize: 512
  SkipSlowSolutionRatio: 0.5
  DataInitTypeAlpha: 1
  DataInitTypeBeta: 0
  PrintWinnersOnly: true
BenchmarkProblems:
- - {}
  - BenchmarkCommonParameters:
    - KernelLanguage: [Assembly]
    ForkParameters:
    - 1LDSBuffer: [1]
    - ClusterLocalRead: [1]
    - GlobalSplitUAlgorithm: [MultipleBuffer]
    - PrefetchGlobalRead: [2]
    - PrefetchLocalRead: [1]
    - ScheduleIterAlg: [3]
    - SourceSwap: [true]
    - StaggerU: [0, 4]
    - StaggerUStride: [256]
    - UseSgprForGRO: [0]
    - WorkGroupMapping: [1, 8]
