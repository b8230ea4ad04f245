title = 'The steel recipe on CR7-DET, untuned'
rows = [dict(name='YOLO11n', config='yolo11n_neu_cpu'), dict(name='Steel', config='steel_neu')]
