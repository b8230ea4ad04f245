"""The durable queue of a line's events. Each output has its own position in it."""

import json
import logging
from collections.abc import Sequence

from mmdefect.line.database import LineDatabase

MAX_ALARM_COUNT = 100  # kept for display

logger = logging.getLogger(__name__)


class Outbox:
    def __init__(self, database: LineDatabase) -> None:
        self.database = database

    def add_events(self, coil_number: int, events: Sequence[dict]) -> None:
        """Append `events`, except those of an unfinished coil that were added before."""
        database, added = self.database, []
        with database.transaction():
            for event in events:
                if database.query('select 1 from events where id = ?', event['id']):
                    continue
                row = event['id'], coil_number, json.dumps(dict(event, coil_number=coil_number))
                statement = 'insert into events values (null, ?, ?, ?) returning sequence'
                sequence = database.query_value(statement, *row)
                if event['event'] == 'alarm':
                    database.query('insert into alarms values (?, ?, ?)', sequence, *row[1:])
                added.append(event)
        for x in added:
            if x['event'] == 'alarm':
                logger.warning(f'Coil {x["coil"]}, camera {x["camera"]}: {x["reason"]}')
            elif x['event'] == 'verdict':
                logger.info('; '.join([f'Coil {x["coil"]}: {x["verdict"].upper()}', *x['reasons']]))

    def read_events(self, after: int, limit: int) -> list[tuple[int, str]]:
        """Return the sequence number and the JSON of each event after `after`."""
        statement = 'select sequence, payload from events where sequence > ? order by 1 limit ?'
        return [
            (sequence, json.dumps(dict(json.loads(payload), sequence=sequence)))
            for sequence, payload in self.database.query(statement, after, limit)
        ]

    def count_events(self, after: int) -> int:
        return self.database.query_value('select count(*) from events where sequence > ?', after)

    def read_alarms(self) -> list[dict]:
        statement = 'select payload from alarms order by sequence desc limit ?'
        return [json.loads(x) for (x,) in self.database.query(statement, MAX_ALARM_COUNT)]

    def read_position(self, output: str) -> int:
        """Return the sequence number of the last event that `output` is known to have."""
        return self.database.read_state(f'position {output}', 0)

    def write_position(self, output: str, sequence: int) -> None:
        self.database.write_state(f'position {output}', sequence)

    def delete_delivered_events(self, outputs: Sequence[str]) -> None:
        """An unfinished coil's events stay, so that a resumed inspection cannot add them again."""
        position = min(map(self.read_position, outputs), default=2**62)
        self.database.query(
            'delete from events where sequence <= ? '
            'and coil not in (select number from coils where summary is null)',
            position,
        )
        self.database.query(
            'delete from alarms where sequence <= '
            '(select sequence from alarms order by sequence desc limit 1 offset ?)',
            MAX_ALARM_COUNT,
        )
