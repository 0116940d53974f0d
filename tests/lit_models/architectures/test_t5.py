from lit_models import T5QnA


def test_t5s_position_bias_has_the_layout_of_the_fused_kernels(models):
    attention = T5QnA(models["t5"]).model.encoder.block[0].layer[0].SelfAttention
    assert attention.compute_bias(5, 7).is_contiguous()
