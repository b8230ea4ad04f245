# The steel detector, distilled from two teachers. Train both first.
_base_ = 'steel_camera.py'

custom_hooks = [
    dict(
        type='DistillationHook',
        teachers=['work_dirs/steel_wide/best.pth', 'work_dirs/steel_dinov2/best.pth'],
    )
]
