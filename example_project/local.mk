# Custom rules. A prerequisite that names a model tracks the model's data, so dashboard.html is
# regenerated only when the rows of one of these marts, the script or the template have changed.

dashboard.html: mart_monthly_cash_flow mart_monthly_spending mart_quarterly_tax \
                dashboard/draw.py dashboard/page.html
	python3 dashboard/draw.py $@ --target="$$MKGEN_TARGET" --vars="$$MKGEN_VARS"
