default_scope = 'mmyolo'
custom_imports = dict(imports=['mmdefect.register'], allow_failed_imports=False)

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50),
    guard=dict(type='GuardHook'),
    averaging=dict(type='WeightAveragingHook'),
    progress=dict(type='ProgressHook'),
    checkpoint=dict(type='BestAndLastHook'),
)
env_cfg = dict(cudnn_benchmark=True, dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0)
visualizer = dict(type='Visualizer', vis_backends=[dict(type='LocalVisBackend')])
