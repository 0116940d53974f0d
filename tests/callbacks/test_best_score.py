from callbacks.best_score import Score


def test_ties_go_to_the_lower_loss():
    assert Score(2, "eval_acc", 0.5, 1.0).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.5, 1.2).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert not Score(2, "eval_acc", 0.4, 0.1).beats(Score(1, "eval_acc", 0.5, 1.1))
    assert Score(2, "eval_loss", 0.4, 0.4).beats(Score(1, "eval_loss", 0.5, 0.5))


def test_a_validation_replaces_the_training_loss_that_an_older_release_took_for_the_best():
    stored = Score(10, "train_epoch_loss", 1.7, 1.7)
    assert Score(50, "eval_acc", 0.3, 1.0).beats(stored, "max")
    assert not stored.beats(Score(5, "eval_acc", 0.3, 1.0), "min")
