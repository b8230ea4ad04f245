# A teacher: DINOv2-small (Oquab et al., arXiv:2304.07193) under the steel neck and head.
_base_ = [
    '../_base_/models/anchor_free.py',
    '../_base_/datasets/neu_det_camera.py',
    '../_base_/schedules/adamw_100e.py',
]

model = dict(
    backbone=dict(
        type='TimmViTBackbone',
        model_name='vit_small_patch14_dinov2.lvd142m',
        block_indices=(5, 8, 11),
    ),
    neck=dict(type='SteelNeck', in_channels=(256, 256, 256), out_channels=(128, 128, 192)),
    bbox_head=dict(head_module=dict(type='SteelHeadModule', in_channels=(128, 128, 192))),
    test_cfg=dict(iou_thr=0.5, voting=True),
)
train_cfg = dict(max_epochs=70)
optim_wrapper = dict(
    constructor='DefaultOptimWrapperConstructor',
    optimizer=dict(lr=0.0015),
    paramwise_cfg=dict(custom_keys={'backbone.network': dict(lr_mult=0.04)}),
)
auto_scale_lr = dict(base_batch_size=64)
