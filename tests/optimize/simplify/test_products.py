"""Matrix products and Gemm."""


def test_gemm(ops, normal):
    x, w, bias = normal(4, 20), normal(20, 6), normal(6)
    assert ops(lambda x, w: x @ w.T + bias, x, w.T) == {"Gemm": 1}
    assert ops(lambda x: (x @ w + bias) / 8, x) == {"Gemm": 1}
    assert "Gemm" not in ops(lambda x, y: x @ w + y, x, normal(4, 6))
    assert "Gemm" not in ops(lambda x: (y := x @ w, y + bias), x)


def test_a_shared_weight_is_not_scaled(ops, normal):
    w = normal(20, 20)
    assert ops(lambda x: (x @ w * 3) @ w, normal(4, 20), atol=1e-4)["Mul"] == 1


def test_rows_need_no_flattening(ops, normal):
    w = normal(20, 6)
    assert ops(lambda x: (x.reshape(6, 20) @ w).reshape(2, 3, 6), normal(2, 3, 20)) == {"MatMul": 1}
    assert ops(lambda x: x.reshape(6, 20) @ w, normal(2, 6, 10))["Reshape"] == 1
