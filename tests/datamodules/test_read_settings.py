from tests.datamodules.helpers import QUESTIONS, texts
from tests.support import write_csv


def test_another_split_follows_the_column_names_of_train(qna):
    write_csv("rows.csv", [["frage", "antwort"], *QUESTIONS])
    write_csv("val.csv", [["antwort", "frage"], ["sea", "Where does it end?"]])
    assert texts(qna(val="val.csv"), "val") == ["Where does it end?"]
