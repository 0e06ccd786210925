import pandas as pd
import pytest

from tests.support import planted, saved, selected
from trainshed.data.splits.lineage import TEST, TRAIN, VALID
from trainshed.runtime.errors import InputError


def splits(selection):
    def rows(split):
        blocks = [part.table(rows).to_pandas().astype(object) for part, rows in selection.pieces(split)]
        return pd.concat(blocks) if blocks else pd.DataFrame(columns=["at", "row", "shop"])

    return [rows(split) for split in (TRAIN, VALID, TEST)]


def numbered(day, rows=1000):
    """Rows a minute apart, each with a number of its own."""
    minutes = pd.to_timedelta(day * 1440 + pd.RangeIndex(rows), "m")
    return planted(rows, day=day).assign(
        row=day * 10_000 + pd.RangeIndex(rows), at=pd.Timestamp("2024-01-01") + minutes
    )


def numbers(selection):
    return [sorted(rows["row"].astype(int)) for rows in splits(selection)]


def warm(folder, parent, replay=0.0, **settings):
    selection, _ = selected(folder, champion=parent, **settings)
    selection.parent, selection.replay = parent, replay
    return selection


def test_one_cut_off_serves_everyone(tmp_path):
    saved(tmp_path, pd.concat([numbered(150).assign(shop="june"), numbered(0).assign(shop="january")]))
    train, valid, test = splits(selected(tmp_path, time="at")[0])
    assert (len(train), len(valid), len(test)) == (1600, 200, 200)
    assert train["at"].max() < valid["at"].min() <= valid["at"].max() < test["at"].min()
    assert set(valid["shop"]) | set(test["shop"]) == {"june"}


def test_held_out_rows_are_capped(tmp_path):
    saved(tmp_path, numbered(0))
    assert list(map(len, splits(selected(tmp_path, time="at", split={"max_rows": 30})[0]))) == [940, 30, 30]


def test_a_row_keeps_its_side_as_the_file_grows_or_is_reordered(tmp_path):
    saved(tmp_path, numbered(0, 1100)[:1000])
    before = numbers(selected(tmp_path)[0])
    saved(tmp_path, numbered(0, 1100).sample(frac=1, random_state=0))
    after = numbers(selected(tmp_path)[0])
    assert [[row for row in split if row < 1000] for split in after] == before
    assert all(70 < len(split) < 130 for split in before[1:])


def test_rows_of_one_id_share_a_side(tmp_path):
    saved(tmp_path, planted(shops=range(200)))
    train, valid, test = (set(rows["shop"]) for rows in splits(selected(tmp_path, id="shop")[0]))
    assert valid and test and not (train & valid or train & test or valid & test)


def test_a_file_given_for_validation_never_trains(tmp_path):
    saved(tmp_path, numbered(0), "a.csv")
    train, valid, test = numbers(selected(tmp_path, valid=str(saved(tmp_path, numbered(1), "b.csv")))[0])
    assert valid == list(range(10_000, 11_000))
    assert sorted(train + test) == list(range(1000))


@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_retrain_trains_on_what_was_held_out_or_came_late_and_holds_out_the_newest(tmp_path, is_one_file):
    saved(tmp_path, numbered(1), "a.csv")
    parent = selected(tmp_path, time="at")[0].lineage()
    arrivals = pd.concat([numbered(0, 5), numbered(2)])
    saved(tmp_path, *((pd.concat([numbered(1), arrivals]), "a.csv") if is_one_file else (arrivals, "b.csv")))
    selection = warm(tmp_path, parent, time="at")
    train, valid, test = numbers(selection)
    assert selection.new_rows == 1005
    assert train == [*range(5), *range(10_800, 11_000), *range(20_000, 20_800)]
    assert (valid, test) == (list(range(20_800, 20_900)), list(range(20_900, 21_000)))


def test_daily_files_with_one_date_each_move_through_the_sides(tmp_path):
    for day in range(4):
        saved(tmp_path, numbered(day).assign(at=f"2024-01-{day + 1:02}"), f"{day}.csv")
    parent = selected(tmp_path, time="at")[0].lineage()
    saved(tmp_path, numbered(4).assign(at="2024-01-05"), "4.csv")
    assert [set(rows["at"]) for rows in splits(warm(tmp_path, parent, time="at"))] == [
        {f"2024-01-0{day}"} for day in (3, 4, 5)
    ]


def test_without_time_a_retrain_takes_the_new_rows_and_replay_adds_old_ones(tmp_path):
    saved(tmp_path, numbered(0, 4000), "a.csv")
    first = selected(tmp_path)[0]
    saved(tmp_path, numbered(1), "b.csv")
    assert sorted(row for split in numbers(warm(tmp_path, first.lineage())) for row in split) == list(
        range(10_000, 11_000)
    )
    replayed = {row for row in numbers(warm(tmp_path, first.lineage(), replay=1.0))[0] if row < 10_000}
    assert 700 < len(replayed) < 1100
    assert replayed < set(numbers(first)[0])


def test_replay_draws_other_rows_each_time_and_spares_the_anchor(tmp_path):
    saved(tmp_path, numbered(0, 4000), "0.csv")
    drawn = []
    for day in (5, 6):
        parent = selected(tmp_path)[0].lineage()
        saved(tmp_path, numbered(day), f"{day}.csv")
        selection = warm(tmp_path, parent, replay=1.0)
        selection.anchored = {str(tmp_path / "0.csv"): list(range(1000))}
        drawn.append({row for row in numbers(selection)[0] if row < 10_000})
    assert min(drawn[0]) >= 1000 and len(drawn[0] & drawn[1]) < len(drawn[1]) / 2


def test_young_rows_wait_for_their_labels_and_the_window_drops_old_ones(tmp_path):
    saved(tmp_path, pd.concat([numbered(day) for day in range(4)]))
    now = pd.Timestamp("2024-01-04 23:00").timestamp()
    selection, _ = selected(tmp_path, now=now, time="at", label_delay="1 day", window="2 days")
    train, _, test = numbers(selection)
    assert (train[0], test[-1]) == (999, 20_999)
    assert selection.next_label_at == pd.Timestamp("2024-01-05").timestamp()


@pytest.mark.parametrize("champions_split", [{"time": "at"}, {}, {"id": "shop"}])
def test_the_rows_that_a_model_never_used_are_known_whatever_its_split(tmp_path, champions_split):
    saved(tmp_path, numbered(0))
    champion = selected(tmp_path, **champions_split)[0]
    saved(tmp_path, numbered(0)[::-1])
    (part,) = selected(tmp_path)[0].parts()
    untouched = champion.lineage().untouched(part.source, part.span)
    assert sorted(numbered(0)[::-1]["row"][untouched]) == numbers(champion)[2]


def test_day_numbers_beside_dates_are_refused(tmp_path):
    saved(tmp_path, numbered(0), "a.csv")
    saved(tmp_path, numbered(1).assign(at=45_300), "b.csv")
    with pytest.raises(InputError, match=r"b\.csv: column 'at' holds plain numbers"):
        selected(tmp_path, time="at")
