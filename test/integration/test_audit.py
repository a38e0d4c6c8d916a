"""The audit on which the proofs rest notices each kind of wrong."""

from audit import Audit, Verdict


def call(session, offset):
    session.execute(
        "SELECT audit_record(('t', 0, %s, NULL, 'k', NULL, NULL)::kafkastream.kafka_record, %s)",
        offset,
        offset,
    )


def test_audit_counts_lost_repeated_unexpected_misordered_and_overlapping_calls(offline_db):
    audit = Audit(offline_db)
    audit.records(6)
    for offset in (0, 2, 1, 3, 3):
        call(offline_db, offset)
    with offline_db.another() as other, other.transaction():
        call(other, 4)
        call(offline_db, 9)

    assert audit.verdict() == Verdict(
        lost=1, repeated=1, unexpected=1, out_of_order=1, overlapping=1
    )
