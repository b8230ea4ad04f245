# As `mmdefect train steel_quick --load-from steel_neu`.
_base_ = '../../configs/steel_quick.py'

load_from = 'steel_neu'
