import re

import pytest
from mmengine import Config

from mmdefect.config import LOADERS, find_config, retarget
from mmdefect.engine.config_loading import load_config
from mmdefect.utils.errors import InputError
from tests.helpers import ROOT, write_text_file


def write_child_config(path, parent, body):
    header = f'_base_ = {str(parent)!r}\nfrom mmdefect.config import retarget\n'
    return write_text_file(path, header + body)


@pytest.mark.parametrize('name', ['psc_yolo_neu', 'scb_yolo_neu_cpu'])
def test_retarget_composes_across_inherited_configs(tmp_path, name):
    first = "retarget(_base_, classes=('a', 'b'), img_scale=(320, 256), max_epochs=7)"
    parent = write_child_config(tmp_path / 'parent.py', find_config(name), first)
    second = "retarget(_base_, batch_size=3, data_root='custom')"
    cfg = Config.fromfile(write_child_config(tmp_path / 'child.py', parent, second))
    assert cfg.model.bbox_head.head_module.num_classes == 2
    assert cfg.train_cfg.max_epochs == 7
    for loader in map(cfg.get, LOADERS):
        dataset = loader.dataset
        assert (loader.batch_size, dataset.data_root) == (3, 'custom')
        assert (dataset.img_scale, dataset.metainfo.classes) == ((320, 256), ('a', 'b'))


def test_top_level_variable_without_effect_is_rejected(tmp_path):
    path = write_child_config(tmp_path / 'child.py', find_config('psc_yolo_neu'), 'max_epochs = 5')
    with pytest.raises(InputError, match=r'retarget\(_base_, max_epochs='):
        load_config(path)
    with pytest.raises(InputError, match='num_classes'):
        load_config('psc_yolo_neu', {'num_classes': 3})


@pytest.mark.parametrize(
    'setting',
    [
        dict(img_scale=200),
        dict(img_scale=32),
        dict(max_epochs=0),
        dict(batch_size=-1),
        dict(classes='pit'),
        dict(classes=['a', 'a']),
        dict(scale='s'),
    ],
)
def test_invalid_settings_are_rejected(setting):
    with pytest.raises(InputError):
        retarget(load_config('yolov5s_neu'), **setting)


@pytest.mark.parametrize('name', ['yolo11n_neu', 'yolo11n_neu.py', 'configs/yolo11n_neu.py'])
def test_packaged_configs_are_found_from_any_directory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_config(name).read_bytes() == (ROOT / 'configs/yolo11n_neu.py').read_bytes()


def test_a_misspelt_config_gets_a_suggestion():
    with pytest.raises(InputError, match='Did you mean "scb_yolo_galvanized"'):
        find_config('scb_yolo_galvanised')


def test_paper_recipes_match_the_published_settings():
    psc, scb = load_config('psc_yolo_neu'), load_config('scb_yolo_galvanized')
    for cfg, batch, optimizer in ((psc, 16, ('AdamW', 0.001)), (scb, 32, ('SGD', 0.01))):
        assert (cfg.train_cfg.max_epochs, cfg.train_dataloader.batch_size) == (300, batch)
        assert cfg.train_dataloader.dataset.img_scale == (640, 640)
        assert (cfg.optim_wrapper.optimizer.type, cfg.optim_wrapper.optimizer.lr) == optimizer
    assert psc.default_hooks.param_scheduler.curve == 'cosine'
    assert 'GaussianNoise' in [step.type for step in scb.train_dataloader.dataset.pipeline]


@pytest.mark.parametrize('name', ['steel', 'common', 'neu_det'])
def test_base_files_are_not_packaged_configs(name):
    with pytest.raises(InputError, match='No config file'):
        find_config(name)


def test_no_packaged_config_deletes_inherited_settings():
    pattern = re.compile(r'_delete_|^del |(plugins|_cfg)=None', re.MULTILINE)
    assert [x.name for x in ROOT.glob('configs/**/*.py') if pattern.search(x.read_text())] == []
